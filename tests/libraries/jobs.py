"""What the tests of all libraries share."""

import threading
from collections import defaultdict

from safetensors.torch import load_file

from tests.torch_integration.jobs import PATIENCE, Job, assert_same

STREAMING = {"streaming": {}}


def streaming_job(folder, workers=2):
    return Job(folder / "job", workers, STREAMING)


class Seen:
    """Which samples each rank has trained on. Rank 1 can be held in its first batch."""

    def __init__(self, head_start=0):
        self.by_epoch, self.by_rank = defaultdict(list), defaultdict(list)
        self._head_start, self._changed = head_start, threading.Condition()

    def note(self, rank, epoch, samples):
        with self._changed:
            self.by_epoch[epoch] += samples
            self.by_rank[rank] += samples
            self._changed.notify_all()
        if rank == 1:
            self.wait_for(self._head_start)

    def wait_for(self, samples):
        with self._changed:
            assert self._changed.wait_for(lambda: len(self.by_rank[0]) >= samples, PATIENCE)

    def assert_once_an_epoch(self, samples, epochs):
        once = {epoch: list(range(samples)) for epoch in range(epochs)}
        assert {epoch: sorted(seen) for epoch, seen in self.by_epoch.items()} == once


def assert_holds_final_model(job, state):
    saved = load_file(job.saved)
    assert_same(saved, {name: state[name] for name in saved})
    return saved
