"""Large updates come to the master one at a time, so its memory does not grow with the workers."""

from voidps.replica.log.protocol import Outgoing, TurnGiven


class Turns:
    def __init__(self, out: Outgoing) -> None:
        self._out = out
        self._waiting: dict[str, None] = {}
        self._holder: str | None = None

    @property
    def is_due(self) -> bool:
        return self._holder is None and bool(self._waiting)

    def ask(self, worker: str) -> None:
        self._waiting[worker] = None

    def give(self) -> None:
        self._holder = next(iter(self._waiting))
        del self._waiting[self._holder]
        self._out.append(([self._holder], TurnGiven()))

    def end(self, worker: str) -> None:
        self._waiting.pop(worker, None)
        if self._holder == worker:
            self._holder = None
