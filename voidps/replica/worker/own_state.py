"""Taking a moment of a worker, and going on from one. Both need the caller's arrays open."""

from collections.abc import Mapping
from itertools import dropwhile

import numpy as np

from voidps.replica import dense
from voidps.replica.layout import Arrays
from voidps.replica.leases.table import LeasedSpan
from voidps.replica.log.algorithm import Algorithm
from voidps.replica.log.entries import Submission
from voidps.replica.log.protocol import Standing
from voidps.replica.log.transfer import StateProvider
from voidps.replica.model import buffers
from voidps.replica.saved.files import SavedMoment
from voidps.replica.saved.moment import Moment, add_packed, pack_change
from voidps.replica.worker.worker import Worker


class OwnState:
    def __init__(self, worker: Worker, algorithm: Algorithm) -> None:
        self._worker = worker
        self._work = worker.work
        self._algorithm = algorithm
        self._pinned: tuple[tuple[str, int], list[Submission]] | None = None
        self._pinned_leases: tuple[LeasedSpan, ...] = ()

    @property
    def is_pinned(self) -> bool:
        return self._pinned is not None

    def pin(self) -> None:
        """Have the next moment fit the log as it is now, even if the copy goes on until then."""
        self._pinned = self._base(), self._on_their_way()
        self._pinned_leases = self._work.tenant.leased

    def unpin(self) -> None:
        self._pinned, self._pinned_leases = None, ()

    def take(self, providers: Mapping[str, StateProvider]) -> tuple[Moment, Arrays]:
        """The arrays are good until the call ends. Raises `NonFiniteUpdateError`."""
        work = self._work
        (base, pinned), self._pinned = self._pinned or (self._base(), []), None
        arrays = dict(pack_change("unsent", self._unsent()))
        latest = {each.progress.sequence: each.update for each in pinned + self._on_their_way()}
        for sequence, update in latest.items():
            if update is not None:
                change = {name: dense.zeros(a.shape, a.dtype) for name, a in self._shared.items()}
                self._algorithm.add(update, change, 1)
                arrays.update(pack_change(f"sent/{sequence}", change))
        if not self._worker.is_ended:
            changed = buffers.changed(work.local, work.shared)
            buffers.require_finite(changed, work.shared)
            arrays |= {f"buffers/{name}": value for name, value in changed.items()}
        for name, provider in providers.items():
            arrays |= {f"kept/{name}/{key}": np.asarray(a) for key, a in provider().items()}
        position = (work.steps, work.iteration, work.epoch, work.samples)
        unshared = (work.unshared_steps, work.unshared_samples, work.unshared_seconds)
        unlogged, sequence = work.tenant.unlogged(self._pinned_leases), self._worker.sequence
        return Moment(
            work.worker, base, sequence, *position, *unshared, unlogged, work.restored_steps
        ), arrays

    def restore(self, saved: SavedMoment, standing: Standing) -> None:
        """From a moment that fits. `local` has to be the shared model."""
        work, moment = self._work, saved.moment
        lacking, steps = moment.beyond(standing.taken)
        samples = max(moment.samples - standing.taken.samples, 0)
        work.iteration, work.epoch, work.samples = moment.iteration, moment.epoch, moment.samples
        work.steps = steps
        work.tenant.restore(moment.unlogged)
        maker = work.ledger.members.get(moment.worker)
        if self._has_handed_in(moment.worker, standing) or (maker and maker.is_held_back):
            return
        for prefix in ("unsent", *(f"sent/{sequence}" for sequence in lacking)):
            add_packed(saved.read(prefix), work.local.weights)
        for name, value in saved.read("buffers").items():
            np.copyto(work.local.buffers[name], value)
        work.restored_steps = moment.restored_steps + moment.steps - steps
        work.unshared_steps = max(steps, moment.unshared_steps)
        work.unshared_samples = max(samples, moment.unshared_samples)
        work.unshared_seconds = moment.unshared_seconds

    @property
    def _shared(self) -> Arrays:
        return self._work.shared.weights

    def _base(self) -> tuple[str, int]:
        if (member := self._work.member) and member.sequence:
            return member.worker, member.sequence
        taken = self._worker.standing.taken
        return taken.worker, taken.sequence

    def _on_their_way(self) -> list[Submission]:
        return [own.submission for own in self._worker.outbox.on_their_way]

    def _unsent(self) -> Arrays:
        if self._worker.changes.is_reset_due or self._worker.is_ended:
            return {}
        unsent = dense.difference(self._work.local.weights, self._shared, self._shared)
        for update in self._work.on_their_way:
            self._algorithm.add(update, unsent, -1)
        return unsent

    def _has_handed_in(self, worker: str, standing: Standing) -> bool:
        """Whether that process, or a later one of its rank, gave the job all that it had."""
        members = (m for m in self._work.ledger.members.values() if m.rank == self._work.rank)
        since = dropwhile(lambda member: member.worker != worker, members)
        return any(m.has_handed_in or m.worker in standing.handing_in for m in since)
