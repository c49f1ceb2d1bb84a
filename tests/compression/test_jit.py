import importlib.util

import pytest

from tests.disks import full_disk

SOURCE = """\
from voidps.compression import jit

@jit.kernel
def answer():
    return {}
"""


def load(path):
    spec = importlib.util.spec_from_file_location(__name__, path)
    module = importlib.util.module_from_spec(spec)
    exec(compile(path.read_text(), path, "exec"), vars(module))
    return module.answer


@pytest.mark.parametrize("only", ["*", "*.nbc*"])
def test_on_a_full_disk_a_loop_is_compiled_and_no_older_code_takes_its_place(
    tmp_path, monkeypatch, only
):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path / "cache"))
    path = tmp_path / "loops.py"
    path.write_text(SOURCE.format(1))
    assert load(path)() == 1
    path.write_text(SOURCE.format(22))
    with full_disk(tmp_path, only) as refused:
        assert load(path)() == 22
    assert refused
    assert load(path)() == 22
    cached = load(path)
    assert (cached(), sum(cached.stats.cache_hits.values())) == (22, 1)
