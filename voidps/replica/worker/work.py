"""How far a worker has come. It is the `Work` that its algorithm sees."""

from collections.abc import Sequence

from voidps.replica.leases.tenant import Tenant
from voidps.replica.log.copy import Copy
from voidps.replica.log.entries import Counts, Update
from voidps.replica.log.ledger import Ledger, Member
from voidps.replica.model.shared import SharedModel
from voidps.replica.reader.reader import Reader
from voidps.replica.worker.local_changes import LocalChanges
from voidps.replica.worker.positions import Positions


class WorkSoFar:
    def __init__(self, worker: str, reader: Reader, changes: LocalChanges) -> None:
        self.local = changes.local
        self.worker = worker
        self.rank = 0
        self.steps = self.restored_steps = self.samples = 0
        self.iteration = self.epoch = 0
        self.unshared_steps = self.unshared_samples = 0
        self.unshared_seconds = 0.0
        self.exchange_seconds = self.waiting_seconds = 0.0
        self.positions = Positions()
        self.tenant = Tenant(worker)
        self._reader = reader
        self._changes = changes

    @property
    def shared(self) -> SharedModel:
        return self._copy.shared

    @property
    def ledger(self) -> Ledger:
        return self._copy.ledger

    @property
    def member(self) -> Member | None:
        return self.ledger.members.get(self.worker)

    @property
    def on_their_way(self) -> Sequence[Update]:
        return self._changes.outbox.updates

    @property
    def lead(self) -> int:
        clock = self.steps + (self.member.clock_offset if self.member else 0)
        others = (member.clock for member in self.ledger.training if member.worker != self.worker)
        return clock - min(others, default=clock)

    def restart(self) -> None:
        self._changes.outbox.abandon_updates()
        self._changes.reset()
        self.mark_shared()

    def take_up(self, position: Counts) -> None:
        self.iteration, self.epoch = position.iteration, position.epoch
        self.samples = position.samples
        self.positions.start(self.worker, position)

    def count_step(self, samples: int, seconds: float, iteration: int | None, epoch: int) -> None:
        self.count(1, samples, seconds)
        self.tenant.step(seconds)
        self.iteration, self.epoch = self.iteration + 1 if iteration is None else iteration, epoch

    def count(self, steps: int, samples: int, seconds: float) -> None:
        self.steps += steps
        self.samples += samples
        self.unshared_steps += steps
        self.unshared_samples += samples
        self.unshared_seconds += seconds

    def mark_shared(self) -> None:
        self.unshared_steps = self.unshared_samples = 0
        self.unshared_seconds = 0.0

    def progress(self, sequence: int) -> Counts:
        position = (self.iteration, self.epoch, self.samples, self.tenant.stepped)
        return Counts(self.worker, sequence, self.steps, *position)

    @property
    def _copy(self) -> Copy:
        assert self._reader.copy is not None  # a worker starts with a copy of its own model
        return self._reader.copy
