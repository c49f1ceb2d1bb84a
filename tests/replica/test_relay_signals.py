import pytest

from benchmarks.faults import relays


@pytest.mark.lengthy
def test_real_relays_are_killed_and_frozen_and_the_sums_stay_exact():
    faults = [("SIGKILL", 0, True), ("SIGSTOP", 1, True), ("SIGKILL", 1, False)]
    assert relays.run("gradient_sharing", faults, "loopback", 3, start_method="spawn") > 0
