"""Large updates come to the master one at a time, so its memory does not grow with the workers.

A slow uplink would make everyone wait. So one worker at a time may be *set aside*: it goes on
sending, while the turn passes among the others.
"""

from voidps.replica.log.protocol import Outgoing, TurnGiven

_PATIENCE_SECONDS = 1.0


class Turns:
    def __init__(self, out: Outgoing) -> None:
        self._out = out
        self._waiting: dict[str, None] = {}
        self._given_at: dict[str, float] = {}
        """By holder: one, or two if one is set aside."""
        self._was_slow: str | None = None
        """The last to be set aside, which is shown no patience until it has been quick."""

    @property
    def due_at(self) -> float | None:
        """When the next turn can be given, if that is known."""
        if not self._waiting or len(self._given_at) > 1:
            return None
        for holder, given_at in self._given_at.items():
            return given_at + _PATIENCE_SECONDS * (holder != self._was_slow)
        return float("-inf")

    def ask(self, worker: str) -> None:
        self._waiting[worker] = None

    def give(self, now: float) -> None:
        self._was_slow = next(iter(self._given_at), self._was_slow)
        worker = next(iter(self._waiting))
        del self._waiting[worker]
        self._given_at[worker] = now
        self._out.append(([worker], TurnGiven()))

    def end(self, worker: str, now: float) -> None:
        if now < self._given_at.pop(worker, now) + _PATIENCE_SECONDS and worker == self._was_slow:
            self._was_slow = None

    def forget(self, worker: str) -> None:
        self._waiting.pop(worker, None)
        self._given_at.pop(worker, None)
