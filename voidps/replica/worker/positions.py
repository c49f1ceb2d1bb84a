"""The position that a submission bears: the latest whose work it and the earlier ones hold.

A rank that comes back without its own state starts there, so it must count no work that is unsent.
"""

from collections import deque
from dataclasses import replace

from voidps.replica.log.entries import Counts


class Positions:
    def __init__(self) -> None:
        self._passed: deque[Counts] = deque()

    def start(self, worker: str, taken: Counts) -> None:
        self._passed = deque([Counts(worker, 0, 0, taken.iteration, taken.epoch, taken.samples)])

    @property
    def last_given(self) -> Counts:
        return self._passed[0]

    def to_submit(self, now: Counts, steps_unsent: int) -> Counts:
        passed = self._passed
        passed.append(now)
        while len(passed) > 1 and passed[1].steps <= now.steps - steps_unsent:
            passed.popleft()
        if len(passed) == 1:
            return now
        return replace(passed[0], sequence=now.sequence, steps=now.steps, samples=now.samples)
