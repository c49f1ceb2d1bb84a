"""All the links of one node, as a state machine: greetings, reconnects, time-outs and endings.

A *route* is one connection, named by whatever the carrier likes. A link listens to one route at a
time, and to none that it has left: that is what keeps a late packet from counting twice.
Only the dialler reconnects.
"""

import math
from abc import abstractmethod
from collections import deque
from collections.abc import Hashable, Sequence
from typing import Protocol

from voidps.errors import HandshakeError, PeerLostError, ProtocolError, VoidError
from voidps.transport.base import Buffer, LinkSettings
from voidps.transport.link import LinkState
from voidps.transport.packets import (
    NO_TOKEN,
    AcceptPacket,
    DataPacket,
    DialPacket,
    Ending,
    EndPacket,
    OtherVersion,
    Packet,
    decode_packet,
)
from voidps.wire import PROTOCOL_VERSION

MAX_PEERS = 4096
REDIAL_DELAY = 0.1

_MIN_GREETING_WAIT = 2.0
_REMEMBERED_ROUTES = 4096
_SILENT = "it is frozen, its machine is down, or the network is cut"
_DISCONNECTED = "its connection closed, so its process has probably ended"

Route = Hashable


class RoutedLink(LinkState):
    """A link, and where it stands with its connections."""

    def __init__(
        self, settings: LinkSettings, now: float, link_id: bytes, address: str, dialled: bool
    ) -> None:
        super().__init__(settings, now, trusted=dialled)
        self.link_id = link_id
        self.address = address
        self.dialled = dialled
        self.token = NO_TOKEN
        self.patience = settings.failure_timeout
        self.route: Route | None = None
        self.connected = False  # greetings have been exchanged on `route`
        self.writable = True  # nothing sent on `route` has been lost
        self.attempt = 0
        self.attempt_time = now
        self.closing = False
        self.trouble = _SILENT
        self.error: VoidError | None = None
        self.bytes_sent = self.bytes_received = 0

    @property
    def established(self) -> bool:
        return self.token != NO_TOKEN


class Carrier(Protocol):
    """The network below an endpoint. No method may call back into the endpoint."""

    @abstractmethod
    def random_bytes(self, count: int) -> bytes: ...

    @abstractmethod
    def dial(self, link: RoutedLink) -> Route | None:
        """Start a connection. If none can be, say why in `link.trouble`."""

    @abstractmethod
    def transmit(self, route: Route, frames: list[Buffer]) -> bool:
        """Send without waiting. False means that the route takes nothing more."""

    @abstractmethod
    def hang_up(self, route: Route, flush: bool) -> None: ...

    @abstractmethod
    def changed(self, link: RoutedLink | None) -> None:
        """Something that a caller may wait for has happened on a link, or (None) in the backlog."""

    @abstractmethod
    def deadline_moved(self) -> None: ...


class Endpoint:
    def __init__(self, settings: LinkSettings, carrier: Carrier) -> None:
        self.links: dict[tuple[bool, bytes], RoutedLink] = {}
        self.backlog: deque[RoutedLink] = deque()
        self.deadline = math.inf  # when `tick` is due
        self.refused = 0
        self._settings = settings
        self._carrier = carrier
        self._routes: dict[Route, RoutedLink] = {}
        self._left_routes: dict[Route, None] = {}

    def knows(self, route: Route) -> bool:
        return route in self._routes or route in self._left_routes

    def dial(self, address: str, timeout: float, now: float) -> RoutedLink:
        link = RoutedLink(self._settings, now, self._carrier.random_bytes(8), address, True)
        self.links[True, link.link_id] = link
        link.patience = timeout
        link.trouble = "the address is wrong, a firewall is in the way, or the node is frozen"
        self._redial(link, now)
        self._schedule(link)
        return link

    def flush(self, link: RoutedLink, now: float) -> None:
        """Send what can be sent. Call this after touching the link's queues."""
        while link.connected and (data := link.next_packet(now)):
            self._transmit(link, data.encode())
        if link.closing and not link.outgoing.held_bytes:
            self._end(link, PeerLostError("the link was closed"), EndPacket(Ending.CLOSED))

    def close(self, link: RoutedLink, now: float) -> None:
        if link.error is None and not link.closing:
            link.closing = True
            link.impatient += 1
            link.last_progress = now
            self.flush(link, now)

    def abort(self, link: RoutedLink, reason: str, error: VoidError | None = None) -> None:
        self._end(link, error or PeerLostError(reason), EndPacket(Ending.ABORTED, reason))

    def on_packet(self, route: Route, frames: Sequence[Buffer], now: float, host: str = "") -> None:
        """Take in anything at all. `host` is needed with the first packet of a route only."""
        link = self._routes.get(route)
        if link is None and route in self._left_routes:
            return
        try:
            packet = decode_packet(frames)
            if link is None:
                link = self._admit(route, packet, host, now)
                if link is None:
                    return
            link.bytes_received += sum(map(len, frames))
            self._handle(link, packet, now)
        except ProtocolError as error:
            self.refused += 1
            if link is None:
                self._remember(route)
            else:
                self.abort(link, f"the link broke the protocol: {error}")
            return
        self.flush(link, now)
        self._carrier.changed(link)

    def on_lost(self, route: Route, now: float, trouble: str = _DISCONNECTED) -> None:
        if link := self._routes.get(route):
            is_reconnecting = link.established and not link.connected
            link.trouble = _DISCONNECTED if is_reconnecting else trouble
            self._leave_route(link, flush=False)
            link.attempt_time = now
            self._schedule(link)

    def tick(self, now: float) -> None:
        # While this node was frozen it could not listen, so that time is not held against peers.
        late = now - self.deadline
        self.deadline = math.inf
        for link in list(self.links.values()):
            if late > link.beat / 2:
                link.last_heard = min(now, link.last_heard + late)
                link.last_progress = min(now, link.last_progress + late)
            self._tick(link, now)
            self._schedule(link)

    def _tick(self, link: RoutedLink, now: float) -> None:
        if now >= link.last_heard + link.patience:
            what = "silent for" if link.established else f"no answer from {link.address} in"
            error = PeerLostError(f"{what} {link.patience:g} s: {link.trouble}")
            reason = f"it heard nothing from this node for {link.patience:g} s"
            self.abort(link, reason, error)
        elif link.closing and now >= link.last_progress + link.patience:
            self.abort(link, "it was closing, and its last messages were not being read")
        elif link.dialled and now >= self._redial_time(link):
            self._redial(link, now)
        elif link.connected and now >= link.last_sent + link.beat / 2:
            link.heartbeat()  # early ones too, so that many links share one tick
            self.flush(link, now)

    def _schedule(self, link: RoutedLink) -> None:
        if link.error is not None:
            return
        due = link.last_heard + link.patience
        if link.connected:
            due = min(due, link.last_sent + link.beat)
        if link.dialled:
            due = min(due, self._redial_time(link))
        if due < self.deadline:
            self.deadline = due
            self._carrier.deadline_moved()

    def _redial_time(self, link: RoutedLink) -> float:
        if link.route is None:
            return link.attempt_time + min(REDIAL_DELAY, link.beat / 4)
        # A connection can die without a word, as when a NAT forgets it, or choke on a chunk.
        wait = self._settings.failure_timeout / 2
        if not link.established:
            wait = max(wait, _MIN_GREETING_WAIT)
        return max(link.attempt_time, min(link.last_heard, link.blocked_since)) + wait

    def _redial(self, link: RoutedLink, now: float) -> None:
        self._leave_route(link, flush=False)
        link.attempt += 1
        link.attempt_time = now
        link.route = self._carrier.dial(link)
        if link.route is not None:
            self._routes[link.route] = link
            timeout, received = self._settings.failure_timeout, link.incoming.received
            dial = DialPacket(
                link.link_id, link.token, link.attempt, timeout, received, link.grant()
            )
            self._transmit(link, dial.encode())

    def _admit(self, route: Route, packet: Packet, host: str, now: float) -> RoutedLink | None:
        """Give a new route to the link that its first packet names, if there is to be one."""
        if isinstance(packet, OtherVersion):
            reason = (
                f"it speaks protocol version {PROTOCOL_VERSION}, not {packet.version}. "
                "Install the same release of voidps on every node"
            )
            self._turn_away(route, EndPacket(Ending.REFUSED, reason))
            return None
        if not isinstance(packet, DialPacket):
            raise ProtocolError("a stranger did not begin by dialling")
        link = self.links.get((False, packet.link_id))
        if packet.token not in (NO_TOKEN, link and link.token):
            self._turn_away(route, EndPacket(Ending.UNKNOWN_LINK))
            return None
        if link is None:
            if max(len(self.links), len(self.backlog)) >= MAX_PEERS:
                reason = f"it has {MAX_PEERS} peers already"
                self._turn_away(route, EndPacket(Ending.REFUSED, reason))
                return None
            link = RoutedLink(self._settings, now, packet.link_id, host, dialled=False)
            link.token = b"\x01" + self._carrier.random_bytes(7)
            self.links[False, link.link_id] = link
            self.backlog.append(link)
            self._carrier.changed(None)
        elif packet.attempt <= link.attempt:
            self._remember(route)  # a later connection has overtaken this one
            return None
        self._leave_route(link, flush=False)
        link.attempt, link.route = packet.attempt, route
        self._routes[route] = link
        return link

    def _handle(self, link: RoutedLink, packet: Packet, now: float) -> None:
        if isinstance(packet, DataPacket) and link.connected:
            link.on_data(packet, now)
        elif isinstance(packet, EndPacket):
            self._end(link, _error_for(packet, link), None)
        elif isinstance(packet, DialPacket) and not link.connected and not link.dialled:
            self._resume(link, packet, now)
            timeout, received = self._settings.failure_timeout, link.incoming.received
            accept = AcceptPacket(link.token, timeout, received, link.grant())
            self._transmit(link, accept.encode())
        elif isinstance(packet, AcceptPacket) and not link.connected and link.dialled:
            link.token, link.patience = packet.token, self._settings.failure_timeout
            self._resume(link, packet, now)
        else:
            raise ProtocolError("a packet is out of place")

    def _resume(self, link: RoutedLink, greeting: DialPacket | AcceptPacket, now: float) -> None:
        link.resume(greeting.failure_timeout, greeting.received, greeting.credit, now)
        link.connected, link.trouble = True, _SILENT
        self._schedule(link)

    def _transmit(self, link: RoutedLink, frames: list[Buffer]) -> None:
        if not link.writable:
            return
        if self._carrier.transmit(link.route, frames):
            link.bytes_sent += sum(map(len, frames))
        else:
            # The route is kept, as the peer's last packets may still be unread.
            link.writable, link.trouble = False, _DISCONNECTED

    def _end(self, link: RoutedLink, error: VoidError, end: EndPacket | None) -> None:
        if link.error is not None:
            return
        link.error = error
        if end and link.route is not None:
            self._carrier.transmit(link.route, end.encode())
        self._leave_route(link, flush=end is not None and link.connected)
        link.outgoing.discard()
        link.incoming.discard_unfinished()
        del self.links[link.dialled, link.link_id]
        self._carrier.changed(link)

    def _leave_route(self, link: RoutedLink, flush: bool) -> None:
        route, link.route, link.connected = link.route, None, False
        link.writable = True
        if route is not None:
            del self._routes[route]
            if not link.dialled:
                self._remember(route)
            self._carrier.hang_up(route, flush)

    def _turn_away(self, route: Route, end: EndPacket) -> None:
        self.refused += end.ending is Ending.REFUSED
        self._carrier.transmit(route, end.encode())
        self._remember(route)

    def _remember(self, route: Route) -> None:
        """A listener cannot close one connection, so it ignores what still comes on it."""
        self._left_routes[route] = None
        if len(self._left_routes) > _REMEMBERED_ROUTES:
            del self._left_routes[next(iter(self._left_routes))]


def _error_for(end: EndPacket, link: RoutedLink) -> VoidError:
    match end.ending:
        case Ending.CLOSED:
            return PeerLostError("it closed the link")
        case Ending.UNKNOWN_LINK:
            return PeerLostError("it no longer knows this link: it was restarted, or gave up on it")
        case Ending.REFUSED if not link.established:
            return HandshakeError(f"{link.address} refused the link: {end.reason}")
        case _:
            return PeerLostError(f"it ended the link: {end.reason}")
