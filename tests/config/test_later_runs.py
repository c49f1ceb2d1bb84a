import pytest

from voidps import VoidConfiguration
from voidps.config.later_runs import first_run, run_after


@pytest.mark.parametrize("name", ["job", "run-1", "run-2"])
def test_later_runs_stay_within_the_first_runs_output_whatever_its_name(tmp_path, name):
    first = last = VoidConfiguration(output=tmp_path / name)
    for finished in ("a",), ("a", "b"), ("a", "b", "c"):
        last = run_after(finished, first_run(last, len(finished)))
        assert last == run_after(finished, first)
        assert last.output == tmp_path / name / f"run-{len(finished) + 1}"
