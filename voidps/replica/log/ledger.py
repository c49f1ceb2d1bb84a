"""Who takes part in a run and how far each has come, as the log tells it.

A member is one process. It stays in the ledger for a while after it has gone, because its last
sequence number is what keeps a resent update from being applied twice.
"""

import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import msgpack

from voidps.replica.leases.table import LeaseTable
from voidps.replica.log.entries import (
    Closing,
    Counts,
    Departed,
    Ended,
    Entry,
    Finished,
    Forgotten,
    HeldBack,
    Joined,
    Leased,
    Publication,
    Started,
    Submission,
)

_COUNTS = ("sequence", "steps", "iteration", "epoch", "samples", "lease_mark")


@dataclass(frozen=True)
class Member:
    worker: str
    rank: int
    iteration: int = 0
    epoch: int = 0
    samples: int = 0
    sequence: int = 0
    steps: int = 0
    clock_offset: int = 0
    """Added to `steps`, it puts a joiner level with the slowest worker."""
    is_live: bool = True
    is_finished: bool = False
    has_handed_in: bool = False
    is_held_back: bool = False
    left_at: int = 0
    """The ledger's `joins` when it last went."""
    inherited_steps: int = 0
    """Those of its rank's forgotten processes."""
    lease_mark: int = 0

    @property
    def clock(self) -> int:
        return self.steps + self.clock_offset

    def after(self, gains: Sequence[int]) -> "Member":
        """Every copy does this for every worker in every round, and `replace` is too slow."""
        advanced = object.__new__(Member)
        fields = vars(advanced)
        fields.update(vars(self))
        for name, gain in zip(_COUNTS, gains, strict=True):
            fields[name] += gain
        return advanced


@dataclass(frozen=True)
class LedgerRecord:
    members: tuple[Member, ...] = ()
    updates: int = 0
    is_started: bool = False
    should_stop: bool = False
    is_ended: bool = False
    buffer_givers: tuple[str, ...] = ()
    joins: int = 0
    forgotten_steps: int = 0
    leases: LeaseTable | None = None


@dataclass
class Ledger:
    members: dict[str, Member] = field(default_factory=dict)
    """In the order in which they first joined."""
    updates: int = 0
    is_started: bool = False
    should_stop: bool = False
    is_ended: bool = False
    buffer_givers: tuple[str, ...] = ()
    """The workers whose mean the shared buffers now are."""
    joins: int = 0
    """How many processes have joined so far."""
    forgotten_steps: int = 0
    """Those of the ranks of which no member is left."""
    leases: LeaseTable | None = None
    """Who holds which samples, if the job has an `ElasticLoader`."""

    @classmethod
    def from_record(cls, record: LedgerRecord) -> "Ledger":
        fields: dict[str, Any] = vars(record) | {"members": {m.worker: m for m in record.members}}
        return cls(**fields)

    def record(self) -> LedgerRecord:
        fields: dict[str, Any] = vars(self) | {"members": tuple(self.members.values())}
        return LedgerRecord(**fields)

    @property
    def live(self) -> list[Member]:
        return [member for member in self.members.values() if member.is_live]

    @property
    def training(self) -> list[Member]:
        """Nobody should wait for a worker that is held back, or has run out of samples."""
        counting = (m for m in self.live if not (m.is_finished or m.is_held_back))
        return [m for m in counting if not (self.leases and self.leases.is_idle(m.worker))]

    @property
    def unfinished(self) -> dict[str, int]:
        return {member.worker: member.rank for member in self.live if not member.is_finished}

    @property
    def total_steps(self) -> int:
        members = list(self.members.values())
        return self.forgotten_steps + sum(each.steps + each.inherited_steps for each in members)

    def steps_by_rank(self) -> Counter[int]:
        steps = Counter[int]()
        for member in list(self.members.values()):
            steps[member.rank] += member.steps + member.inherited_steps
        return steps

    def sequence_of(self, worker: str) -> int:
        return self.members[worker].sequence if worker in self.members else 0

    def last_of_rank(self, rank: int) -> Member | None:
        return next((m for m in reversed(self.members.values()) if m.rank == rank), None)

    def pack(self, givers: Iterable[Counts]) -> bytes:
        """Each member's gains on this ledger. Alike as they are, they take a byte or two each."""
        gains = dict.fromkeys(self.members, [0] * len(_COUNTS))
        for giver in givers:
            member = self.members[giver.worker]
            gains[giver.worker] = [getattr(giver, n) - getattr(member, n) for n in _COUNTS]
        return zlib.compress(msgpack.packb(list(zip(*gains.values(), strict=True))), 1)

    def unpack(self, givers: bytes) -> dict[str, tuple[int, ...]]:
        """The gains of the members that have any."""
        rows = zip(*msgpack.unpackb(zlib.decompress(givers)), strict=True)
        return {worker: row for worker, row in zip(self.members, rows, strict=True) if any(row)}

    def apply(self, entry: Entry) -> None:
        match entry:
            case Submission(progress, update, buffers):
                self._advance(replace(self.members[progress.worker], **vars(progress)))
                self.updates += update is not None
                if buffers:
                    others = () if progress.worker in self.buffer_givers else self.buffer_givers
                    self.buffer_givers = (*others, progress.worker)
            case Publication(givers, update):
                for worker, gains in self.unpack(givers).items():
                    self._advance(self.members[worker].after(gains))
                self.updates += update is not None
                if isinstance(entry, Closing):
                    self._close()
            case Joined():
                self._join(entry)
            case Departed(worker):
                self._change(worker, is_live=False, left_at=self.joins)
            case Forgotten(workers):
                self._forget(workers)
            case Finished(worker, stop):
                self._change(worker, is_finished=True)
                self.should_stop |= stop
            case Leased(change):
                self.leases = change.applied_to(self.leases)
                # A worker may claim samples whose work has already been logged.
                for worker in self.leases.holdings.keys() & self.members.keys():
                    self.leases = self.leases.trained(worker, self.members[worker].lease_mark)
            case HeldBack(worker, is_held_back):
                self._change(worker, is_held_back=is_held_back)
            case Started():
                self.is_started = True
            case Ended():
                self.is_ended = True

    def _join(self, joined: Joined) -> None:
        worker, rank = joined.worker, joined.rank
        slowest = min((member.clock for member in self.training), default=0)
        member = self.members.get(worker)
        if member is None:
            before = self.last_of_rank(rank) or Member(worker, rank)
            member = Member(worker, rank, before.iteration, before.epoch, before.samples)
            # The steps of one that was forgotten are counted already.
            steps = joined.steps
            member = replace(member, sequence=joined.sequence, steps=steps, inherited_steps=-steps)
            self.joins += 1
        offset = max(member.clock_offset, slowest - member.steps)
        self.members[worker] = replace(
            member, is_live=True, is_held_back=False, clock_offset=offset
        )
        self.leases = self.leases and self.leases.rejoined(worker)

    def _forget(self, workers: tuple[str, ...]) -> None:
        for gone in [self.members.pop(worker) for worker in workers]:
            steps = gone.steps + gone.inherited_steps
            if heir := self.last_of_rank(gone.rank):
                self._change(heir.worker, inherited_steps=heir.inherited_steps + steps)
            else:
                self.forgotten_steps += steps
        self.buffer_givers = tuple(each for each in self.buffer_givers if each not in workers)

    def _advance(self, member: Member) -> None:
        self.members[member.worker] = member
        self.leases = self.leases and self.leases.trained(member.worker, member.lease_mark)

    def _close(self) -> None:
        # The checkpoint is cut after this entry, and a resumed run must be free to train on.
        self.should_stop = False
        for member in list(self.members.values()):
            if member.is_finished:
                self._change(member.worker, has_handed_in=True)

    def _change(self, worker: str, **changes: int) -> None:
        self.members[worker] = replace(self.members[worker], **changes)  # type: ignore[arg-type]
