"""What goes into the log, and in which order. It exists once the master has its copy.

Each worker's submissions are numbered. One whose number is not above the last that the ledger, or
the driver's holdings, have from that worker is a repeat. Holdings are not in the log, so workers
keep them, and a new master is sent them again.
"""

import math
from collections import deque
from collections.abc import Callable
from functools import partial

from voidps.errors import ProtocolError
from voidps.replica.layout import Arrays
from voidps.replica.log.algorithm import Algorithm, UpdateSize, Verdict
from voidps.replica.log.copy import Copy
from voidps.replica.log.entries import (
    Closing,
    Counts,
    Departed,
    Entry,
    Publication,
    Submission,
    Update,
)
from voidps.replica.log.ledger import Member
from voidps.replica.log.protocol import Dropped, HandIn, Held, Outgoing, Standing
from voidps.replica.log.relaying import Merged
from voidps.replica.log.soundness import check_contents, check_counts
from voidps.replica.master.guard import Arrival, Guard, RankHistory
from voidps.replica.model import buffers

_Held = tuple[Counts, bool]
"""Where a held submission's worker stood, and whether it has an update."""


class Sequencer:
    def __init__(
        self,
        copy: Copy,
        algorithm: Algorithm,
        on_logged: Callable[[Entry], None],
        out: Outgoing,
        history: dict[int, RankHistory] | None,
    ) -> None:
        """Without a `history` for it, the guard is off."""
        self.guard = Guard(copy.ledger, {} if history is None else history, self.log)
        self._is_guarded = history is not None
        self.is_closed = copy.ledger.is_ended
        """After the closing entry the model no longer changes."""
        self.on_discarded: Callable[[str, int, int], None] = lambda *_: None
        """Is told of a worker, and between which of its lease marks its work is thrown away."""
        self._copy = copy
        self._algorithm = algorithm
        self._on_logged = on_logged
        self._out = out
        self._held: dict[str, deque[_Held]] = {}
        self._held_buffers = buffers.BufferMean()
        self._wants_receipts: set[str] = set()
        self._leavers: set[str] = set()
        self._parts: dict[str, int] = {}
        self._handed_buffers = buffers.BufferMean()

    @property
    def has_hand_ins(self) -> bool:
        return bool(self._parts)

    def log(self, entry: Entry) -> None:
        self._copy.fold(entry, self._algorithm)
        self._on_logged(entry)
        if isinstance(entry, Departed):
            self.guard.forget(entry.worker)

    def submit(self, worker: str, submission: Submission, now: float) -> None:
        progress = submission.progress
        if self.is_closed or self.is_repeat(worker, progress.sequence):
            return
        try:
            check_counts(worker, progress)
            self._check(submission.update, submission.buffers)
        except ProtocolError as error:
            self._out.append(([worker], Dropped(progress.sequence, str(error))))
            raise
        self._show_to_guard(submission, self._size_of(worker, submission.update), now)

    def submit_merged(self, merged: Merged, now: float) -> None:
        """From here on each worker's share goes its own way. If this raises, none has."""
        if self.is_closed:
            return
        shares, layout = merged.shares, self._copy.shared.layout
        updates = self._algorithm.split(merged.update, len(shares), layout)
        self._check(None, merged.buffers)
        for progress in (share.progress for share in shares):
            check_counts(progress.worker, progress)
            if self.is_repeat(progress.worker, progress.sequence):
                raise ProtocolError("one of them had arrived already")
        for share, update in zip(shares, updates, strict=True):
            submission = Submission(
                share.progress, update, merged.buffers if share.has_buffers else {}
            )
            self._show_to_guard(submission, share.update_size if self._is_guarded else None, now)

    @property
    def merge_limit(self) -> float:
        return self.guard.plainly_in_line if self._is_guarded else math.inf

    def _show_to_guard(self, submission: Submission, size: UpdateSize | None, now: float) -> None:
        progress, take = submission.progress, partial(self._take_submission, submission)
        self.guard.add(progress.worker, Arrival(size, progress.samples, take), now)

    def _take_submission(self, submission: Submission, counts: bool, now: float) -> None:
        progress, worker = submission.progress, submission.progress.worker
        if self.is_repeat(worker, progress.sequence):
            return
        if not counts:
            self._discard(progress)
            if worker not in self._held:
                # Its worker sees that nothing stands for it, and takes it out of its own weights.
                self.log(Publication(self._copy.ledger.pack([progress]), None, {}))
                return
            submission = Submission(progress)
        # A later number in the ledger would pass off what is still held as applied.
        verdict = Verdict.HOLD if worker in self._held else Verdict.LOG
        if submission.update is not None:
            verdict = self._gather(worker, submission.update, now)
        if verdict is Verdict.LOG:
            self.log(submission)
        elif verdict is Verdict.HOLD:
            self._held.setdefault(worker, deque()).append((progress, submission.update is not None))
            self._held_buffers.add(self._copy.shared.layout, submission.buffers)
            self._send_receipt(worker)
        else:
            self._discard(progress)
            self._out.append(([worker], Dropped(progress.sequence, None)))

    def _discard(self, progress: Counts) -> None:
        worker = progress.worker
        last = (
            self._held[worker][-1][0] if self.holds(worker) else self._copy.ledger.members[worker]
        )
        self.on_discarded(worker, last.lease_mark, progress.lease_mark)

    def holds(self, worker: str) -> bool:
        return worker in self._held

    def is_repeat(self, worker: str, sequence: int) -> bool:
        if worker in self._held and sequence <= self._held[worker][-1][0].sequence:
            self._send_receipt(worker)
            return True
        return sequence <= self._copy.ledger.sequence_of(worker)

    def standing(self, rank: int) -> Standing:
        members = [each for each in self._copy.ledger.members.values() if each.rank == rank]
        taken = Counts("", 0, 0, members[-1].iteration, members[-1].epoch, members[-1].samples)
        for each in members:
            if each.worker in self._held:
                taken = self._held[each.worker][-1][0]
            elif each.sequence:
                taken = Counts(**{field: getattr(each, field) for field in vars(taken)})
        finished = (each.worker for each in members if each.is_finished)
        return Standing(taken, tuple(worker for worker in finished if worker in self._parts))

    def give_receipts(self, worker: str, *, is_leaving: bool) -> None:
        self._wants_receipts = {worker} | self._wants_receipts & self._copy.ledger.members.keys()
        self._leavers &= self._wants_receipts
        if is_leaving:
            self._leavers.add(worker)
        self._send_receipt(worker)

    def hand_in(self, worker: str, part: HandIn, now: float) -> None:
        if self.is_closed or part.part <= self._parts.get(worker, -1):
            return
        self._check(part.update, part.buffers)
        samples = self._copy.ledger.members[worker].samples
        take = partial(self._take_hand_in, worker, part)
        self.guard.add(worker, Arrival(self._size_of(worker, part.update), samples, take), now)

    def _take_hand_in(self, worker: str, part: HandIn, counts: bool, now: float) -> None:
        if not counts or part.part <= self._parts.get(worker, -1):
            return
        if part.update is not None and self._gather(worker, part.update, now) is Verdict.LOG:
            raise ProtocolError("the driver must hold what is handed in at the end")
        self._parts[worker] = part.part
        self._handed_buffers.add(self._copy.shared.layout, part.buffers)

    def publish(self, now: float, *, last: bool = False) -> None:
        if not self.is_closed and (update := self._publication(now, last=last)) is not None:
            self.log(Publication(self._release(), update, self._held_buffers.means))
            self._held_buffers = buffers.BufferMean()

    def publish_for_leavers(self, now: float) -> None:
        """The master is stopping. Nobody would send again what it holds of those that have left."""
        self._publish_early(now, lambda m: m.worker in self._leavers and not m.is_finished)

    def publish_for_predecessors(self, now: float) -> None:
        """A successor's position counts what is held of its rank, and it cannot send that again."""
        self._publish_early(now, lambda m: self._copy.ledger.last_of_rank(m.rank) is not m)

    def _publish_early(self, now: float, is_at_stake: Callable[[Member], bool]) -> None:
        """That changes the training, so it is done for no worker that would send its part again."""
        members = self._copy.ledger.members
        # Hand-ins would be published too, and handed in again.
        if any(is_at_stake(members[worker]) for worker in self._held) and not self.has_hand_ins:
            self.publish(now, last=True)

    def close(self, now: float) -> None:
        if self.is_closed:
            return
        self.guard.advance(now, is_last=True)
        self.is_closed = True
        update = self._publication(now, last=True)
        means = self._handed_buffers.means | self._held_buffers.means
        self.log(Closing(self._release(), update, means))

    def _publication(self, now: float, *, last: bool) -> Update | None:
        update = self._algorithm.publish(self._copy.shared, self._copy.ledger, now, last)
        return None if update is None else self._algorithm.as_received(update)

    def _send_receipt(self, worker: str) -> None:
        if worker in self._wants_receipts and worker in self._held:
            self._out.append(([worker], Held(self._held[worker][-1][0].sequence)))

    def _release(self) -> bytes:
        """Let go of what the algorithm has just published, and give its givers."""
        givers = {}
        for worker, held in list(self._held.items()):
            surplus = sum(has_update for _, has_update in held) - self._algorithm.still_held(worker)
            while held and (surplus > 0 or not held[0][1]):
                givers[worker], has_update = held.popleft()
                surplus -= has_update
            if not held:
                del self._held[worker]
        return self._copy.ledger.pack(givers.values())

    def _size_of(self, worker: str, update: Update | None) -> UpdateSize | None:
        if update is None or not self._is_guarded:
            return None
        ledger = self._copy.ledger
        steps = ledger.steps_by_rank()[ledger.members[worker].rank]
        return self._algorithm.size_of(update, self._copy.shared.layout, steps)

    def _gather(self, worker: str, update: Update, now: float) -> Verdict:
        copy = self._copy
        return self._algorithm.gather(update, copy.ledger.members[worker], copy.shared, now)

    def _check(self, update: Update | None, values: Arrays) -> None:
        check_contents(self._algorithm, update, values, self._copy.shared)
