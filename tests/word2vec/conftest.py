import pytest

from tests.word2vec.jobs import topical_text
from voidps.word2vec.text import schedule


@pytest.fixture
def corpus(tmp_path):
    path = tmp_path / "corpus.txt"
    path.write_text(topical_text())
    return path


@pytest.fixture(autouse=True)
def few_frames(monkeypatch):
    """A frame's messages cost far more than its arithmetic on corpora this small."""
    monkeypatch.setattr(schedule, "FEWEST_ROUNDS", 40)


def pytest_make_parametrize_id(val, argname):
    """Gzip's bytes hold the time, and every test process has to come by the same ids."""
    return argname if isinstance(val, bytes) else None
