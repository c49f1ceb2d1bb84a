"""Books on streaming's relays: which updates each of theirs is made of, and what they owe.

A relay and a master see only bytes, so an update's past is looked up by those.
"""

from collections import defaultdict, deque
from dataclasses import dataclass, field

import numpy as np

from tests.simulation.machines import current_host, now
from voidps.streaming.messages import StreamingRest


@dataclass(frozen=True, eq=False)
class Parcel:
    """An update on one link: a worker's own, or what a relay has made of others."""

    value: np.ndarray
    worker: str | None = None
    """If it is a worker's own."""
    made_of: tuple["Parcel", ...] = ()
    gain: np.ndarray | None = None
    """Its value, and by how much its relay's debt has grown with it."""


@dataclass(eq=False)
class Account:
    """A relay's, for as long as one link up."""

    host: str
    owed: np.ndarray | float = 0.0
    creditors: dict[str, float] = field(default_factory=dict)
    """The workers whose rest has yet to take the debt up, and when each was last merged."""


class RelayBookkeeper:
    """Listens in on one of a relay's combiners."""

    def __init__(self, books, events, driver, combiner):
        self._events = events
        self._books, self._driver, self._combiner = books, driver, combiner
        self._account = Account(current_host())
        books.accounts.append(self._account)
        self._waiting = defaultdict(deque)
        self._add, self._take = combiner.add, combiner.take
        combiner.add, combiner.take = self.add, self.take

    def add(self, source, givers, update, at):
        if is_taken := self._add(source, givers, update, at):
            parcel = self._books.parcel_of(update, givers[0])
            self._waiting[source].append((parcel, givers))
        return is_taken

    def take(self, *arguments):
        if (combined := self._take(*arguments)) is None:
            return None
        (update, sources, previews), account = combined, self._account
        parcels, givers = zip(*(self._waiting[each].popleft() for each in sources), strict=True)
        givers = [giver for each in givers for giver in each]
        value, owed = self._books.decode(self._driver, update), self._combiner._owed.get("w", 0) + 0
        if isinstance(update, StreamingRest):
            # The debt is a mean. Each worker takes all of it up, and the last one clears it.
            gain = value - account.owed
            self._events["relay: added its debt to a rest"] += bool(np.any(account.owed))
            account.creditors.pop(givers[0], None)
            if account.creditors and not np.array_equal(owed, account.owed):
                self._books.forgeries.append(f"{account.host} forgot a debt to those who train on")
        else:
            gain = value + owed - account.owed
            self._events["relay: merged several workers' parts"] += len({*givers}) > 1
            self._events["relay: merged a relay's parts"] += any(p.made_of for p in parcels)
            self._events["relay: gave previews"] += bool(previews)
            account.creditors |= dict.fromkeys(givers, now())
        account.owed = owed
        self._books.note_parcel(update, givers, Parcel(value, None, parcels, gain))
        return combined
