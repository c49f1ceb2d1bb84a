"""Keeping `local = shared + own updates on their way + what is unsent` true as the terms change."""

import logging
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from voidps.errors import ProtocolError
from voidps.replica import dense
from voidps.replica.layout import Array, Arrays
from voidps.replica.log.algorithm import Algorithm
from voidps.replica.log.copy import Copy
from voidps.replica.log.entries import Entry, HeldBack, Publication, Submission, Update
from voidps.replica.log.protocol import Dropped
from voidps.replica.log.relaying import Preview
from voidps.replica.model.buffers import with_their_groups
from voidps.replica.model.local import LocalModel
from voidps.replica.model.shared import SharedModel
from voidps.replica.reader.reader import CopyOwner
from voidps.replica.worker.outbox import Outbox

logger = logging.getLogger("voidps")


class LocalChanges(CopyOwner):
    def __init__(
        self, worker: str, local: LocalModel, outbox: Outbox, algorithm: Algorithm
    ) -> None:
        super().__init__(algorithm)
        self.local = local
        self.outbox = outbox
        self.is_reset_due = True
        """`settle` will overwrite `local`, so until then it is neither read nor moved."""
        self.updates_lost = 0
        self.refusal: ProtocolError | None = None
        """Why the master dropped an update, until the caller has been told."""
        self._worker = worker
        self._given_buffers: Arrays = {}

    def reset(self) -> None:
        """Have this call end with nothing unsent: it has all been sent, or is to be forgotten."""
        self.is_reset_due = True

    def settle(self, shared: SharedModel) -> None:
        """End a call: from here on the caller may take a step."""
        if self.is_reset_due:
            self.is_reset_due = False
            self.local.copy_from(shared)
            for own in self.outbox.on_their_way:
                self._add([own.effect], 1)
                self._copy_buffers(own.submission.buffers, own.submission.buffers)
        self.local.push()

    def submit(self, submission: Submission) -> None:
        self._given_buffers |= submission.buffers
        self.outbox.add(submission)

    def report_loss(self, event: str, count: int) -> None:
        if count > 0:
            self.updates_lost += count
            logger.warning("%s without %d of this worker's updates", event, count)

    def fold(self, copy: Copy, entry: Entry, committed: int) -> None:
        changed = entry.buffers if isinstance(entry, Submission | Publication) else ()
        following = self._untouched_buffers(changed, copy.shared)
        copy.fold(entry, self._algorithm, None if self.is_reset_due else self.local.weights)
        self._copy_buffers(following, copy.shared.buffers)
        sequence = copy.ledger.sequence_of(self._worker)
        arrived = self.outbox.arrive(sequence, copy.position.index)
        self._add(arrived, -1)
        self.outbox.commit(committed)
        if entry == HeldBack(self._worker, True):
            logger.warning("this worker is held back: its updates are far larger than the others'")
        if arrived and copy.ledger.members[self._worker].is_held_back:
            self.reset()  # what it has not sent is as wild, and would keep it out for good

    def replace_copy(self, old: Copy, snapshot: Copy) -> None:
        sequence, index = snapshot.ledger.sequence_of(self._worker), snapshot.position.index
        if not self.is_reset_due:
            self._move(old.shared.weights, snapshot.shared.weights)
        following = self._untouched_buffers(old.shared.buffers, old.shared)
        self._copy_buffers(following, snapshot.shared.buffers)
        self._add(self.outbox.take_back(sequence, index), 1)
        self._add(self.outbox.arrive(sequence, index), -1)
        self.report_loss("a new master went on", self.outbox.last_released - sequence)
        self.outbox.last_released = min(self.outbox.last_released, sequence)

    def own_entry(self, sequence: int) -> Entry | None:
        own = self.outbox.find(sequence)
        return own.submission if own else None

    def withdraw(self, dropped: Dropped) -> None:
        if own := self.outbox.find(dropped.sequence):
            self.outbox.on_their_way.remove(own)
            self._add([own.effect], -1)
        if dropped.fault is not None:
            self.refusal = ProtocolError(f"the master refused an update: {dropped.fault}")

    def preview(self, preview: Preview) -> None:
        if own := self.outbox.find(preview.sequence):
            self._add([own.effect], -1)
            own.preview = preview.update
            self._add([own.effect], 1)

    def _add(self, updates: Iterable[Update | None], factor: float) -> None:
        for update in () if self.is_reset_due else updates:
            if update is not None:
                self._algorithm.add(update, self.local.weights, factor)

    def _move(self, old: Arrays, new: Arrays) -> None:
        for name, local in self.local.weights.items():
            if new[name] is not old[name]:
                for part in dense.blocks(local.size):
                    change = np.empty_like(local[part])
                    dense.subtract(name, new[name][part], old[name][part], change)
                    local[part] += change

    def _untouched_buffers(self, names: Collection[str], shared: SharedModel) -> set[str]:
        """Those that hold nothing unsent, and can therefore follow the shared ones."""
        local = self.local.buffers
        touched = {
            name
            for name in names
            if not dense.same_bits(local[name], shared.buffers[name])
            and not dense.same_bits(
                local[name], self._given_buffers.get(name, shared.buffers[name])
            )
        }
        return set(names).difference(with_their_groups(shared.layout, touched))

    def _copy_buffers(self, names: Iterable[str], source: Mapping[str, Array]) -> None:
        for name in names:
            np.copyto(self.local.buffers[name], source[name])
