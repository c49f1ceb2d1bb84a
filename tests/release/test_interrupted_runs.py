"""Runs that the release interrupted resume as they do under the release."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.release import runs
from tests.release.compatibility import breaks
from voidps.testing import run_simulated


@pytest.mark.parametrize("observe", [runs.save_again, runs.resume])
@pytest.mark.parametrize("name", runs.JOBS)
def test_an_interrupted_run_resumes_exactly(name, observe, tmp_path):
    arrays, facts = run_simulated(observe(name, tmp_path))
    record = runs.FIXTURES / name / observe.__name__
    assert not list(breaks(json.loads(record.with_suffix(".json").read_text()), facts))
    for key, expected in load_file(record.with_suffix(".safetensors")).items():
        if name in runs.WORD2VEC and key.startswith("final/"):
            # Its kernels round as the CPU does. One frame more or less would differ by far more.
            np.testing.assert_allclose(arrays[key], expected, rtol=0, atol=2e-6, strict=True)
        else:
            np.testing.assert_array_equal(arrays[key], expected, err_msg=key, strict=True)
