"""Double-entry books on the masters' drivers: what was taken from whom, and what became of it.

Each entry of the log gets a `Page`, found by the model that it leads to. So the final model names
the history that counts, however many masters wrote entries that were lost with them.
"""

from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field, replace

import numpy as np

from tests.simulation.machines import now
from tests.simulation.relay_books import Account, Parcel
from voidps.replica import Verdict
from voidps.streaming.messages import MergedParts, QuantisedChange, StandIn


@dataclass(frozen=True)
class Part:
    """A worker's update, decoded."""

    worker: str
    rank: int
    taken_at: float
    update: object
    change: np.ndarray
    """As the worker gave it."""
    parcel: Parcel
    """What brought it to the master."""


@dataclass(frozen=True)
class Page:
    before: "Page | None" = None
    master: object = None
    at: float = 0.0
    parts: tuple[Part, ...] = ()
    """What the entry stands for."""
    is_merged: bool = False
    live: frozenset[str] = frozenset()
    gain: np.ndarray | None = None
    """By how much the model, together with what the master still owes it, has moved."""
    owed_before: np.ndarray | float = 0.0
    owed: np.ndarray | float = 0.0

    def history(self):
        pages, page = [], self
        while page.before is not None:
            pages.append(page)
            page = page.before
        return pages[::-1]


@dataclass
class Books:
    first_model: np.ndarray
    pages: list[Page] = field(default_factory=list)
    dropped_steps: Counter = field(default_factory=Counter)
    """By worker, as the masters' figures show them."""
    held_back: set[int] = field(default_factory=set)
    """The ranks that ever were."""
    replayed: int = 0
    forgeries: list[str] = field(default_factory=list)
    accounts: list[Account] = field(default_factory=list)
    """The relays'."""

    def __post_init__(self):
        self._by_model = {(0, self.first_model.tobytes()): Page()}
        self._parcels = {}
        self._given = {}

    def decode(self, driver, update):
        change = np.zeros_like(self.first_model)
        if hasattr(update, "changes"):
            return change + update.changes.get("w", 0)
        driver.add(update, {"w": change}, 1.0)
        return change

    def note_given(self, driver, update, worker):
        """Under streaming, where a relay may change it on the way."""
        parcel = self._given[worker, update.effort] = Parcel(self.decode(driver, update), worker)
        self.note_parcel(update, [worker], parcel)

    def note_parcel(self, update, givers, parcel):
        self._parcels |= {_label(update, giver): parcel for giver in givers}

    def parcel_of(self, update, giver):
        return self._parcels[_label(update, giver)]

    def part_of(self, driver, update, giver):
        if isinstance(update, QuantisedChange):
            parcel, given = (
                self.parcel_of(update, giver.worker),
                self._given[giver.worker, update.effort],
            )
        else:
            parcel = given = Parcel(self.decode(driver, update), giver.worker)
        return Part(giver.worker, giver.rank, now(), update, given.value, parcel)

    def page_of(self, updates, model):
        return self._by_model.get((updates, model.tobytes()))

    def enter(self, updates, model, page):
        self._by_model[updates, model.tobytes()] = page
        self.pages.append(page)


def _label(update, giver):
    is_merged = isinstance(update, MergedParts | StandIn)
    return giver, is_merged, update.stretch, update.payload.tobytes()


class Bookkeeper:
    """Listens in on one master's driver, through the hooks that every algorithm has."""

    def __init__(self, books, driver, master):
        self._books, self._driver, self._master = books, driver, master
        self._held = defaultdict(deque)
        self._next_page = None
        self._owed = None
        self._amplified = 0.0
        self._dropped_steps = 0
        self._gather, self._publish, self._fold = driver.gather, driver.publish, driver.fold
        driver.gather, driver.publish, driver.fold = self.gather, self.publish, self.fold

    def gather(self, update, giver, *rest):
        part = self._books.part_of(self._driver, update, giver)
        verdict = self._gather(update, giver, *rest)
        if self._owed is None:  # by now it has taken over the checkpoint's, if it ever does
            self._owed = self._debt()
            self._book_amplification_apart()
        if verdict is Verdict.HOLD:
            self._held[giver.worker].append(part)
        elif verdict is Verdict.LOG:
            self._next_page = Page(parts=(part,))
        else:
            shown = self._driver.statistics()["dropped_steps"]
            self._books.dropped_steps[giver.worker] += shown - self._dropped_steps
            self._dropped_steps = shown
        return verdict

    def publish(self, shared, ledger, *rest):
        self._books.held_back.update(m.rank for m in ledger.members.values() if m.is_held_back)
        if (update := self._publish(shared, ledger, *rest)) is not None:
            parts = [
                held.popleft()
                for worker, held in self._held.items()
                for _ in range(len(held) - self._driver.still_held(worker))
            ]
            self._next_page = Page(parts=tuple(parts), is_merged=True)
        return update

    def fold(self, update, shared, local, workers):
        page, self._next_page = self._next_page, None
        model, updates = shared.weights["w"], self._driver.ledger.updates
        before, model_before = self._books.page_of(updates - 1, model), model.copy()
        self._fold(update, shared, local, workers)
        if page is None:  # an earlier master's entry, from the journal
            self._books.replayed += 1
        elif before is None:
            self._books.forgeries.append(f"update {updates} follows a model that was never logged")
        else:
            owed, paid = self._debt(), model - model_before
            # A master that was given nothing can only have paid an old debt.
            owed_before = paid + owed if self._owed is None else self._owed
            gain = paid + owed - owed_before - self._amplified
            live = frozenset(member.worker for member in self._driver.ledger.live)
            facts = {"master": self._master, "live": live, "gain": gain, "at": now()}
            page = replace(page, before=before, owed_before=owed_before, owed=owed, **facts)
            self._books.enter(updates, model, page)
            self._owed, self._amplified = None if self._owed is None else owed, 0.0

    def _debt(self):
        """What a streaming master has merged, and not published yet."""
        merger = vars(self._driver).get("_merger")
        return np.zeros_like(self._books.first_model) + (merger.owed.get("w", 0) if merger else 0)

    def _book_amplification_apart(self):
        """What drains from streaming's reservoir is nobody's own progress."""

        def drain_reservoir(*arguments):
            before = self._debt()
            type(merger)._drain_reservoir(merger, *arguments)
            self._amplified += self._debt() - before

        if merger := vars(self._driver).get("_merger"):
            merger._drain_reservoir = drain_reservoir
