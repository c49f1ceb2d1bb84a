"""Submissions on their way up. Those of one source keep their order.

A submission is merged only if the master is sure to take it as it is. Whatever the master might
refuse, have already, or want to judge goes up singly.
"""

import math
from collections import deque
from collections.abc import Callable

from voidps.errors import ProtocolError
from voidps.replica.log.algorithm import Algorithm, Combiner
from voidps.replica.log.copy import Copy
from voidps.replica.log.entries import Submission
from voidps.replica.log.protocol import Outgoing
from voidps.replica.log.relaying import FeedWanted, Hurry, Load, Merged, Preview, Share, Single
from voidps.replica.log.soundness import check_contents, check_counts
from voidps.replica.model.buffers import BufferMean


class Forwarder:
    """It lasts as long as one link up, since workers send again whatever it holds."""

    def __init__(self, algorithm: Algorithm, send: Callable[[Load], None], out: Outgoing) -> None:
        self.merge_limit = 0.0
        self._algorithm, self._send, self._out = algorithm, send, out
        self._combiner: Combiner | None = algorithm.combiner()
        self._waiting: dict[str, deque[Merged]] = {}
        self._doubted: dict[str, float] = {}
        """By worker, the last submission on which the guard may dwell, and hold up later ones."""

    @property
    def deadline(self) -> float | None:
        return self._combiner.deadline if self._combiner else None

    def expect(self, source: str) -> None:
        if self._combiner is not None:
            self._combiner.expect(source)

    def submit(self, worker: FeedWanted, submission: Submission, copy: Copy, now: float) -> None:
        single = Single(worker.ticket, submission)
        is_new = submission.progress.sequence > worker.resends_up_to
        merged = self._as_merged(worker.reader, single, copy) if is_new else None
        if merged is None or not self._combine(worker.reader, merged, copy, now):
            self._pass_on(worker.reader, single, copy, now)
            if self._combiner and submission.update and submission.update.is_complete:
                self._combiner.forget(worker.reader)

    def relay(self, source: str, load: Load, copy: Copy, now: float) -> None:
        """What a relay behind this one has sent."""
        if isinstance(load, Merged):  # `split` is also what checks a merged update
            self._algorithm.split(load.update, len(load.shares), copy.shared.layout)
        if not isinstance(load, Merged) or not self._combine(source, load, copy, now):
            self._pass_on(source, load, copy, now)

    def forget(self, source: str, copy: Copy, now: float) -> None:
        self._doubted.pop(source, None)
        if self._combiner is not None:
            self._pass_on(source, Hurry(), copy, now)
            self._combiner.forget(source)

    def advance(self, copy: Copy, now: float) -> None:
        while self._send_combined(copy, now, at_once=False):
            pass

    def _as_merged(self, worker: str, single: Single, copy: Copy) -> Merged | None:
        progress, update = single.submission.progress, single.submission.update
        member, values = copy.ledger.members.get(worker), single.submission.buffers
        if self._combiner is None or update is None or member is None:
            return None
        if member.is_held_back:
            self._doubted[worker] = math.inf
            return None
        try:
            check_counts(worker, progress)
            check_contents(self._algorithm, update, values, copy.shared)
        except ProtocolError:
            return None
        size = self._algorithm.size_of(update, copy.shared.layout, progress.steps)
        if size is not None and not size.value <= self.merge_limit:
            self._doubted[worker] = max(self._doubted.get(worker, 0), progress.sequence)
        # A complete update goes up alone in any case, and has to take up what the relay owes.
        if member.sequence < self._doubted.get(worker, 0) and not update.is_complete:
            return None
        value, steps = size or (None, 0)
        return Merged((Share(single.ticket, progress, value, steps, bool(values)),), update, values)

    def _combine(self, source: str, merged: Merged, copy: Copy, now: float) -> bool:
        givers = [share.progress.worker for share in merged.shares]
        if not self._combiner or not self._combiner.add(source, givers, merged.update, now):
            return False
        self._waiting.setdefault(source, deque()).append(merged)
        return True

    def _pass_on(self, source: str, load: Load, copy: Copy, now: float) -> None:
        while self._waiting.get(source):
            self._send_combined(copy, now, at_once=True)
        self._waiting.pop(source, None)
        self._send(load)

    def _send_combined(self, copy: Copy, now: float, *, at_once: bool) -> bool:
        if not self._combiner or not (combined := self._combiner.take(copy.shared, now, at_once)):
            return False
        update, sources, previews = combined
        loads, buffers = [self._waiting[source].popleft() for source in sources], BufferMean()
        for load in loads:
            for _ in (share for share in load.shares if share.has_buffers):
                buffers.add(copy.shared.layout, load.buffers)
        shares = tuple(share for load in loads for share in load.shares)
        self._send(Merged(shares, update, buffers.means))
        for place, preview in previews.items():
            sequence = loads[place].shares[0].progress.sequence
            self._out.append(([sources[place]], Preview(sequence, preview)))
        return True
