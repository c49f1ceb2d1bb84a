import contextlib

import pytest

from tests.launch.commands import Job


@pytest.fixture
def job(tmp_path):
    with contextlib.closing(Job(tmp_path)) as job:
        yield job
