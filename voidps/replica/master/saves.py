"""Having the workers save their own state with a checkpoint, so that all of it is one moment's."""

import itertools
from collections.abc import Callable

from voidps.node import DriverContext
from voidps.replica.log.protocol import SaveDone, SaveWanted


class WorkerSaves:
    def __init__(self, context: DriverContext) -> None:
        self._context = context
        self._numbers = itertools.count(1)
        self._number = 0
        self._awaited: set[str] = set()

    def ask(self) -> Callable[[], bool]:
        """Just before the checkpoint is cut. Gives the condition that all have answered or gone."""
        workers = [w.peer.id for w in self._context.workers if w.peer.trains and w.greeting]
        self._number, self._awaited = next(self._numbers), set(workers)
        if workers:
            self._context.send(workers, SaveWanted(self._number))
        return lambda: not self._awaited

    def done(self, worker: str, answer: SaveDone) -> None:
        if answer.number == self._number:
            self._awaited.discard(worker)

    def link_lost(self, worker: str) -> None:
        self._awaited.discard(worker)
