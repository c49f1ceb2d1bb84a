"""Who holds which samples. Every copy of the log has the same table at the same entry.

The epochs' orders, laid end to end, are the *job's order*. Each place in it is free, or held by one
worker, or else trained, so what is trained takes no room.

A worker numbers the samples that it is leased, and trains them in that order. One number, its
*mark*, therefore says how far it has come. The mark travels with its updates, so a sample counts as
trained at the very entry that brings the work on it.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from voidps.replica.leases import spans
from voidps.replica.leases.spans import Span, Spans

END_OF_ORDER = 2**62


@dataclass(frozen=True)
class DataPlan:
    """What all workers have to agree on."""

    samples: int
    epochs: int
    seed: int | None
    """None if the samples are not shuffled."""
    multiple: int = 1
    """An epoch is cut down to a multiple of this: the batch size, under `drop_last`."""
    start: int = field(default=0, compare=False)
    """The place at which a new run begins, as from a training library's own checkpoint."""
    stop: int | None = None
    """The place at which to end, if before the last epoch does."""

    @property
    def per_epoch(self) -> int:
        return self.samples - self.samples % self.multiple

    @property
    def total(self) -> int:
        whole = self.per_epoch * self.epochs
        return whole if self.stop is None else min(whole, self.stop)

    def epoch_of(self, place: int) -> int:
        return place // self.per_epoch

    def cut(self, start: int, stop: int, most: int) -> Span:
        """The first `most` of a span, or less, so as to stay within one epoch."""
        return start, min(stop, start + most, (self.epoch_of(start) + 1) * self.per_epoch)

    def difference(self, job: "DataPlan") -> str | None:
        ours, theirs = self._in_words(), job._in_words()
        found = [f"{a} where the job has {b}" for a, b in zip(ours, theirs, strict=True) if a != b]
        return ", and ".join(found) or None

    def _in_words(self) -> tuple[str, ...]:
        return (
            f"{self.samples} samples",
            f"epochs={self.epochs}",
            "shuffle=False" if self.seed is None else f"seed={self.seed}",
            f"drop_last with batch_size={self.multiple}" if self.multiple > 1 else "no drop_last",
            "no limit on the steps" if self.stop is None else f"a limit of {self.stop} steps",
        )


@dataclass(frozen=True)
class LeasedSpan:
    """Places in the job's order, which their holder numbers from `mark` on."""

    mark: int
    start: int
    stop: int

    @property
    def span(self) -> Span:
        return self.start, self.stop

    @property
    def end_mark(self) -> int:
        return self.mark + self.stop - self.start

    def part(self, start: int, stop: int) -> "LeasedSpan":
        return LeasedSpan(self.mark + start - self.start, start, stop)


def marked(leased: Iterable[LeasedSpan], first: int, end: int) -> tuple[LeasedSpan, ...]:
    """Those samples whose marks lie from `first` up to `end`."""
    return tuple(
        each.part(*span)
        for each in leased
        for span in spans.within(
            [each.span], each.start + first - each.mark, each.start + end - each.mark
        )
    )


def places(leased: Iterable[LeasedSpan]) -> Spans:
    return spans.union(each.span for each in leased)


def size(leased: Iterable[LeasedSpan]) -> int:
    return spans.size(each.span for each in leased)


@dataclass(frozen=True)
class Holding:
    leased: tuple[LeasedSpan, ...] = ()
    """By rising marks."""
    answers: int = 0
    """The number of the worker's request."""
    is_idle: bool = False
    """It has run dry and sent all its work, and waits in case samples are given back."""


@dataclass(frozen=True)
class LeaseTable:
    plan: DataPlan
    free: Spans
    """It reaches beyond the plan, since a resumed run may have more epochs."""
    holdings: dict[str, Holding] = field(default_factory=dict)

    @property
    def on_offer(self) -> Spans:
        return spans.within(self.free, 0, self.plan.total)

    @property
    def untrained(self) -> int:
        held = (each.span for holding in self.holdings.values() for each in holding.leased)
        return spans.size(spans.within([*self.free, *held], 0, self.plan.total))

    def is_idle(self, worker: str) -> bool:
        return worker in self.holdings and self.holdings[worker].is_idle

    def open_to(self, worker: str) -> Spans:
        """What is free, and what the worker holds."""
        return spans.union([*self.free, *places(self.holdings.get(worker, Holding()).leased)])

    def granted(self, worker: str, holding: Holding) -> "LeaseTable":
        """What it held before and does not hold now is free again."""
        free = spans.without(self.open_to(worker), places(holding.leased))
        return LeaseTable(self.plan, free, self.holdings | {worker: holding})

    def recalled(self, worker: str) -> "LeaseTable":
        others = {name: holding for name, holding in self.holdings.items() if name != worker}
        return LeaseTable(self.plan, self.open_to(worker), others)

    def trained(self, worker: str, mark: int) -> "LeaseTable":
        holding = self.holdings.get(worker)
        if holding is None or not holding.leased or mark <= holding.leased[0].mark:
            return self
        return self._amended(worker, leased=marked(holding.leased, mark, END_OF_ORDER))

    def rejoined(self, worker: str) -> "LeaseTable":
        """Its last work may have died with a master, so it has to say again that it is idle."""
        return self._amended(worker, is_idle=False) if self.is_idle(worker) else self

    def _amended(self, worker: str, **changes: object) -> "LeaseTable":
        holding = replace(self.holdings[worker], **changes)  # type: ignore[arg-type]
        return replace(self, holdings=self.holdings | {worker: holding})
