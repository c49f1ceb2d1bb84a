"""Who feeds each reader: its relay if that follows the log, or else the master."""

from collections.abc import Container

from voidps.node import Peer
from voidps.replica.feeding.feeds import Feeds
from voidps.replica.log.protocol import Greeting, Outgoing
from voidps.replica.log.relaying import FeedWanted, MergeLimit

_NOTABLE_CHANGE = 1.25


class Branches:
    def __init__(self, feeds: Feeds, out: Outgoing) -> None:
        self._feeds, self._out = feeds, out
        self._readers: dict[str, Peer] = {}
        self._tickets: dict[str, int] = {}
        """Of those that a relay feeds."""
        self._limits: dict[str, float] = {}
        """What each relay that follows the log has been told."""

    def __contains__(self, name: object) -> bool:
        return name in self._readers

    def peer(self, name: str) -> Peer:
        return self._readers[name]

    def add_relay(self, relay: Peer, greeting: Greeting) -> None:
        self._limits[relay.id] = 0.0
        self.add(relay, greeting, trains=True)

    def add(self, reader: Peer, greeting: Greeting, *, trains: bool) -> None:
        self._readers[reader.id] = reader
        if reader.via is None or reader.via.id not in self._limits:
            self._feeds.add(reader.id, greeting.position, trains=trains)
            return
        # A worker's joining is logged next.
        ticket = self._tickets[reader.id] = self._feeds.log.last_index + reader.trains
        resends = greeting.past.sequence if greeting.past else 0
        wanted = FeedWanted(reader.id, ticket, greeting.position, trains, resends)
        self._out.append(([reader.via.id], wanted))

    def keep_only(self, linked: Container[str]) -> None:
        for name in [name for name in self._readers if name not in linked]:
            del self._readers[name]
            self._tickets.pop(name, None)
            self._limits.pop(name, None)
            self._feeds.remove(name)

    def is_current(self, worker: str, ticket: int) -> bool:
        return self._tickets.get(worker) == ticket and self._readers[worker].trains

    def lag(self, name: str) -> int | None:
        """Behind a relay, that of the relay which the master feeds."""
        while name in self._tickets and (via := self._readers[name].via):
            name = via.id
        return self._feeds.lag(name)

    def announce(self, limit: float) -> None:
        if outdated := [
            relay
            for relay, told in self._limits.items()
            if not told / _NOTABLE_CHANGE <= limit <= told * _NOTABLE_CHANGE
        ]:
            self._limits |= dict.fromkeys(outdated, limit)
            self._out.append((outdated, MergeLimit(limit)))
