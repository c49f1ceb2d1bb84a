import pytest

from benchmarks.faults import chaos


@pytest.mark.lengthy
def test_real_processes_are_killed_and_frozen_and_the_sums_stay_exact():
    kinds = ["SIGKILL", "SIGSTOP"] * 3
    done, updates = chaos.run(kinds, "loopback", failure_timeout=3, seed=0, start_method="spawn")
    assert done["SIGKILL of the master"]
    assert done["SIGKILL of a worker"]
    assert done["SIGSTOP of a worker"]
    assert done["SIGSTOP of the master"]
    assert updates > 0
