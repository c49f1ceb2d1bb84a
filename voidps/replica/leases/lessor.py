"""The master's side of the leases. Requests and the time go in; changes to the table are logged.

- The earliest free samples go first, so epochs stay in order, and what is given back goes at once.
- A lease is about a second of its worker's work. It shrinks towards the end, so that all run dry
  together, and grows with the number of workers, since each of them reads every lease in the log.
- A worker that has gone keeps its samples for as long as work of its own waits for a round.
- Samples whose work the master throws away are free again. Their worker then yields to idle ones.
- A resumed worker may have trained samples whose work only its own saved state holds. So when a run
  is resumed, nothing new is leased until the expected ranks have made their claims.
"""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from typing import Protocol

from voidps.errors import ProtocolError
from voidps.replica.leases import spans
from voidps.replica.leases.messages import (
    Granted,
    LeaseChange,
    LeaseRefused,
    LeaseWanted,
    Planned,
    Recalled,
    WrittenOff,
)
from voidps.replica.leases.spans import Spans
from voidps.replica.leases.table import (
    END_OF_ORDER,
    DataPlan,
    Holding,
    LeasedSpan,
    LeaseTable,
    marked,
    places,
    size,
)

_LEASE_SECONDS = 1.0
_MOST_LEASES_A_SECOND = 4
_PART_OF_A_FAIR_SHARE = 0.5
_STRAGGLER = 0.5
"""One that is slower than this, beside the fastest."""


class LeaseBooks(Protocol):
    """The master's ledger."""

    @property
    def leases(self) -> LeaseTable | None: ...

    @property
    def unfinished(self) -> Mapping[str, int]:
        """The ranks of the live workers that have not finished."""


class Lessor:
    def __init__(
        self,
        books: LeaseBooks,
        log: Callable[[LeaseChange], None],
        expected: Collection[int],
        patience: float,
    ) -> None:
        """`expected` are the ranks that may come with claims. They have `patience` seconds."""
        self.deadline: float | None = None
        self._books = books
        self._log = log
        self._expected = set(expected)
        self._patience = patience
        self._put_off: dict[str, LeaseWanted] = {}
        self._rates: dict[str, float] = {}
        self._forfeiters: set[str] = set()
        self._has_agreed = False

    def request(self, worker: str, wanted: LeaseWanted, now: float) -> LeaseRefused | None:
        _check(wanted)
        if worker not in self._books.unfinished:
            return None
        if difference := self._agree_on(wanted.plan):
            return LeaseRefused(difference)
        self._rates[worker] = wanted.rate
        self._expected.discard(self._books.unfinished[worker])
        if self._expected:
            self._grant(worker, replace(wanted, number=0, least=0, is_idle=False))
            self._put_off[worker] = wanted
            self.deadline = self.deadline or now + self._patience
        else:
            self._put_off.pop(worker, None)
            self._grant(worker, wanted)
        return None

    def forfeit(self, worker: str, first_mark: int, end_mark: int) -> None:
        """The worker's work on these samples will never be in the model."""
        table = self._books.leases
        holding = table.holdings.get(worker) if table else None
        if holding and marked(holding.leased, first_mark, end_mark):
            before = marked(holding.leased, 0, first_mark)
            after = marked(holding.leased, end_mark, END_OF_ORDER)
            self._forfeiters.add(worker)
            self._log(Granted(worker, replace(holding, leased=before + after)))

    def advance(self, has_work_waiting: Callable[[str], bool], now: float) -> None:
        """Do what has become possible. It follows every event."""
        if self._books.leases is None:
            return
        unfinished = self._books.unfinished
        for worker in self._table.holdings:
            if worker not in unfinished and not has_work_waiting(worker):
                self._rates.pop(worker, None)
                self._forfeiters.discard(worker)
                self._log(Recalled(worker))
        if self.deadline is not None and (now >= self.deadline or not self._expected):
            put_off, self._put_off, self._expected, self.deadline = self._put_off, {}, set(), None
            for worker in filter(unfinished.__contains__, put_off):
                self._grant(worker, put_off[worker])
        holders = {name: each for name, each in self._table.holdings.items() if each.leased}
        are_done = (each.is_idle and not has_work_waiting(name) for name, each in holders.items())
        if holders and all(are_done) and not self._table.on_offer:
            self._log(WrittenOff())

    @property
    def _table(self) -> LeaseTable:
        assert self._books.leases is not None
        return self._books.leases

    @property
    def _trusted(self) -> set[str]:
        return self._books.unfinished.keys() - self._forfeiters

    def _agree_on(self, plan: DataPlan) -> str | None:
        """The first to ask sets the plan. The first of a resumed run may move its end."""
        table = self._books.leases
        if table is not None:
            agreed = table.plan
            if not self._has_agreed and self._books.unfinished.keys().isdisjoint(table.holdings):
                agreed = replace(agreed, epochs=plan.epochs, stop=plan.stop)
            if difference := plan.difference(agreed):
                return difference
        if table is None or table.plan != plan:
            self._log(Planned(plan))
        self._has_agreed = True
        return None

    def _grant(self, worker: str, wanted: LeaseWanted) -> None:
        table = self._table
        # One that is new, or was given up for lost, may claim what is free. Others forfeited that.
        holding = table.holdings.get(worker)
        claimable = places(holding.leased) if holding else table.free
        kept = [
            claim.part(*span)
            for claim in wanted.claimed
            for span in spans.within(claimable, claim.start, claim.stop)
        ]
        on_offer = spans.without(table.on_offer, places(kept))
        if worker in self._forfeiters and any(map(table.is_idle, self._trusted)):
            on_offer = ()
        added = list(_first_batches(on_offer, self._amount(wanted, on_offer), wanted))
        holding = Holding((*kept, *added), wanted.number, wanted.is_idle and not added)
        self._log(Granted(worker, holding))

    def _amount(self, wanted: LeaseWanted, on_offer: Spans) -> float:
        if not wanted.least or not wanted.rate:
            return wanted.least
        rates = [self._rates.get(worker) or wanted.rate for worker in self._books.unfinished]
        # A straggler that still has stock gets no batch which it would end after everyone else.
        own_seconds = (wanted.stock + 2 * wanted.batch_size) / wanted.rate
        is_straggler = wanted.rate < _STRAGGLER * max(rates)
        if wanted.stock and is_straggler and own_seconds > spans.size(on_offer) / sum(rates):
            return 0
        seconds = max(_LEASE_SECONDS, len(rates) / _MOST_LEASES_A_SECOND)
        share = _PART_OF_A_FAIR_SHARE * wanted.rate / sum(rates)
        in_sight = min(spans.size(on_offer), wanted.plan.per_epoch)
        return max(wanted.least, min(wanted.rate * seconds, share * in_sight))


def _first_batches(on_offer: Spans, amount: float, wanted: LeaseWanted) -> Iterator[LeasedSpan]:
    """Whole batches, so that among equal batch sizes only an epoch's last one is short."""
    mark, batch = wanted.next_mark, wanted.batch_size
    for start, stop in on_offer:
        while start < stop and (missing := amount - (mark - wanted.next_mark)) > 0:
            most = math.ceil(missing / batch) * batch
            leased = LeasedSpan(mark, *wanted.plan.cut(start, stop, most))
            yield leased
            mark, start = leased.end_mark, leased.stop


def _check(wanted: LeaseWanted) -> None:
    plan, claimed = wanted.plan, wanted.claimed
    marks = [0, *(m for each in claimed for m in (each.mark, each.end_mark)), wanted.next_mark]
    is_sound = (
        min(plan.epochs, plan.multiple, wanted.batch_size, wanted.number) > 0
        and 0 < plan.total < END_OF_ORDER
        and 0 <= plan.start < END_OF_ORDER
        and 0 <= wanted.least <= plan.total
        and 0 <= wanted.rate < math.inf
        and marks == sorted(marks)
        and wanted.next_mark < END_OF_ORDER
        and spans.size(places(claimed)) == size(claimed)
    )
    if not is_sound:
        raise ProtocolError("a request for samples has figures that are out of range")
