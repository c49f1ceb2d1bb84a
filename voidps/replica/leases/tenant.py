"""A worker's side of the leases: its stock of samples, and when it asks for more.

A sample is *drawn* from the stock, perhaps some batches ahead; then *handed* to the script; and
*stepped* at the next step. Each is a mark, and they only differ in how far they have come.

Answers come through the log, so they are seen only in the worker's own calls. It keeps a reserve
that lasts from the step at which it asks to the one at which it hears, and learns how much that is.
One request is under way at a time, and only the answer to the latest counts.
"""

import math

from voidps.replica.leases.messages import LeaseWanted
from voidps.replica.leases.spans import Spans
from voidps.replica.leases.table import (
    END_OF_ORDER,
    DataPlan,
    LeasedSpan,
    LeaseTable,
    marked,
    places,
    size,
)

_FIRST_RESERVE_BATCHES = 3
_MARGIN = 1.5
_RESERVE_KEPT = 0.8
_LEAST_RESERVE_SECONDS = 0.1
_PAST_STEPS_KEPT = 0.9


class Reserve:
    """How many samples a worker needs in stock when it asks."""

    def __init__(self, samples: float) -> None:
        self.has_run_out = False
        self._samples = samples
        self._drawn_since_request = self._stride = 0
        self._recent_samples = self._recent_seconds = 0.0

    @property
    def rate(self) -> float:
        return self._recent_samples / self._recent_seconds if self._recent_seconds > 1e-9 else 0.0

    @property
    def samples(self) -> float:
        return max(self._samples, _MARGIN * 2 * self._stride, self.rate * _LEAST_RESERVE_SECONDS)

    def drew(self, samples: int) -> None:
        self._drawn_since_request += samples

    def stepped(self, samples: int, seconds: float) -> None:
        self._stride = samples
        self._recent_samples = self._recent_samples * _PAST_STEPS_KEPT + samples
        self._recent_seconds = self._recent_seconds * _PAST_STEPS_KEPT + seconds

    def asked(self) -> None:
        self._drawn_since_request = 0

    def answered(self) -> None:
        needed = self._drawn_since_request + self._stride
        kept = 2 if self.has_run_out else _RESERVE_KEPT
        self._samples, self.has_run_out = max(_MARGIN * needed, kept * self._samples, 1), False


class Tenant:
    """It does nothing until `enrol`."""

    def __init__(self, worker: str) -> None:
        self.plan: DataPlan | None = None
        self.refusal: str | None = None
        self.leased: tuple[LeasedSpan, ...] = ()
        self.handed = self.stepped = 0
        self.is_dry = False
        """Set by a worker that has shared all its work, and waits for samples or the end."""
        self._worker = worker
        self._table: LeaseTable | None = None
        self._batch_size = 1
        self._drawn = self._next_mark = 0
        self._reserve = Reserve(0)
        self._asked = self._answered = 0
        self._is_link_new = True

    # The loader's side

    def enrol(self, plan: DataPlan, batch_size: int, batches_ahead: int) -> None:
        self.plan, self.refusal, self._batch_size = plan, None, batch_size
        self._reserve = Reserve((_FIRST_RESERVE_BATCHES + batches_ahead) * batch_size)
        self._is_link_new = True

    def draw(self) -> LeasedSpan | None:
        """The next batch, if there is one in stock."""
        assert self.plan is not None
        if not (stock := self._stock):
            self._reserve.has_run_out = self.expects_more
            return None
        batch = stock[0].part(*self.plan.cut(*stock[0].span, self._batch_size))
        self._drawn = batch.end_mark
        self._reserve.drew(batch.stop - batch.start)
        return batch

    def rewind(self) -> None:
        """Put all that has not been stepped back in stock."""
        self._drawn = self.handed = self.stepped

    @property
    def has_stock(self) -> bool:
        return bool(self._stock)

    @property
    def is_answered(self) -> bool:
        return self._answered == self._asked and not self._is_link_new

    @property
    def expects_more(self) -> bool:
        return not self.is_answered or self._table is None or bool(self._table.on_offer)

    @property
    def is_served(self) -> bool:
        """Whether there is no point in waiting for the master."""
        return self.has_stock or not self.expects_more or self.refusal is not None

    @property
    def is_over(self) -> bool:
        """Whether every sample of every epoch is trained."""
        return self._table is not None and not self._table.untrained

    @property
    def trained(self) -> int:
        """By the whole job. The others are taken to be as far ahead of the log as this worker."""
        if (table := self._table) is None:
            return 0
        ahead = size(marked(self.leased, 0, self.stepped))
        unlogged = sum(min(ahead, size(each.leased)) for each in table.holdings.values())
        return min(table.plan.total - table.untrained + unlogged, table.plan.total)

    # The worker's side

    def step(self, seconds: float) -> None:
        self._reserve.stepped(self.handed - self.stepped, seconds)
        self.stepped, self.is_dry = self.handed, False

    def unlogged(self, leased_then: tuple[LeasedSpan, ...]) -> Spans:
        """What has been stepped, and does not count as trained yet, or did not a while ago."""
        return places(marked((*leased_then, *self.leased), 0, self.stepped))

    def restore(self, unlogged: Spans) -> None:
        """Before `enrol`: this worker has taken over an earlier one's work on these samples."""
        for start, stop in unlogged:
            self.leased += (LeasedSpan(self._next_mark, start, stop),)
            self._next_mark += stop - start
        self._drawn = self.handed = self.stepped = self._next_mark

    def link_lost(self) -> None:
        self._is_link_new = True

    def refused(self, reason: str) -> None:
        self.plan, self.refusal = None, reason

    def follow(self, table: LeaseTable | None) -> None:
        self._table = table
        holding = table.holdings.get(self._worker) if table else None
        if holding is None or holding.answers != self._asked or self._is_link_new:
            return
        self.leased = holding.leased
        if self._answered != self._asked:
            self._answered = self._asked
            self._next_mark = max([self._next_mark, *(each.end_mark for each in self.leased)])
            self._reserve.answered()
            self.is_dry &= not self.has_stock

    def has_request(self, is_delivered: bool) -> bool:
        """`is_delivered` is whether the master has all that this worker has submitted."""
        if self.plan is None or not self.is_answered:
            return self.plan is not None and self._is_link_new
        assert self._table is not None
        has_changed = (self.is_dry and is_delivered) != self._table.is_idle(self._worker)
        return has_changed or bool(self._shortfall and self._table.on_offer)

    def request(self, is_delivered: bool) -> LeaseWanted:
        """On a new link, it has to go before any submission: the marks may mean something new."""
        assert self.plan is not None
        self._asked, self._is_link_new = self._asked + 1, False
        self._reserve.asked()
        least, rate = min(self._shortfall, self.plan.total), self._reserve.rate
        held = (self._batch_size, self.leased, self._next_mark, size(self._stock))
        return LeaseWanted(self._asked, self.plan, *held, least, rate, self.is_dry and is_delivered)

    @property
    def _stock(self) -> tuple[LeasedSpan, ...]:
        return marked(self.leased, self._drawn, END_OF_ORDER)

    @property
    def _shortfall(self) -> int:
        return max(math.ceil(self._reserve.samples - size(self._stock)), 0)
