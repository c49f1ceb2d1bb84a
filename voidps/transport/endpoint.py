"""All the links of one node, as a state machine: greetings, reconnects, time-outs and endings.

A *route* is one connection, named by whatever the carrier likes. A link listens to one route at a
time, and to none that it has left: that is what keeps a late packet from counting twice.
Only the dialler reconnects.
"""

import math
from collections import deque
from collections.abc import Hashable, Sequence
from typing import Protocol

from voidps.errors import HandshakeError, PeerLostError, ProtocolError, VoidError
from voidps.transport.base import Buffer, LinkSettings
from voidps.transport.link import LinkState
from voidps.transport.packets import (
    LINK_VERSION,
    NO_TOKEN,
    Data,
    Ending,
    Goodbye,
    Hello,
    OtherVersion,
    Packet,
    Welcome,
    decode_packet,
)

MAX_PEERS = 4096
REDIAL_DELAY = 0.1

_MIN_GREETING_WAIT = 2.0
_REMEMBERED_ROUTES = 4096
_SILENT = "it is frozen, its machine is down, or the network is cut"
_DISCONNECTED = "its connection closed, so its process has probably ended"

Route = Hashable


class Session(LinkState):
    """A link, and where it stands with its connections."""

    def __init__(
        self, settings: LinkSettings, now: float, name: bytes, address: str, dialled: bool
    ) -> None:
        super().__init__(settings, now, trusted=dialled)
        self.name = name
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

    def random_bytes(self, count: int) -> bytes: ...

    def dial(self, session: Session) -> Route | None:
        """Start a connection. If none can be, say why in `session.trouble`."""

    def transmit(self, route: Route, frames: list[Buffer]) -> bool:
        """Send without waiting. False means that the route takes nothing more."""

    def hang_up(self, route: Route, flush: bool) -> None: ...

    def changed(self, session: Session | None) -> None:
        """Something that a caller may wait for has happened on a link, or (None) in the backlog."""

    def deadline_moved(self) -> None: ...


class Endpoint:
    def __init__(self, settings: LinkSettings, carrier: Carrier) -> None:
        self.sessions: dict[tuple[bool, bytes], Session] = {}
        self.backlog: deque[Session] = deque()
        self.deadline = math.inf  # when `tick` is due
        self.refused = 0
        self._settings = settings
        self._carrier = carrier
        self._routes: dict[Route, Session] = {}
        self._left_routes: dict[Route, None] = {}

    def knows(self, route: Route) -> bool:
        return route in self._routes or route in self._left_routes

    def dial(self, address: str, timeout: float, now: float) -> Session:
        name = self._carrier.random_bytes(8)
        session = self.sessions[True, name] = Session(self._settings, now, name, address, True)
        session.patience = timeout
        session.trouble = "the address is wrong, a firewall is in the way, or the node is frozen"
        self._redial(session, now)
        self._schedule(session)
        return session

    def flush(self, session: Session, now: float) -> None:
        """Send what can be sent. Call this after touching the link's queues."""
        while session.connected and (data := session.next_packet(now)):
            self._transmit(session, data.encode())
        if session.closing and not session.outbox.held_bytes:
            self._end(session, PeerLostError("the link was closed"), Goodbye(Ending.CLOSED))

    def close(self, session: Session, now: float) -> None:
        if session.error is None and not session.closing:
            session.closing = True
            session.impatient += 1
            session.last_progress = now
            self.flush(session, now)

    def abort(self, session: Session, reason: str, error: VoidError | None = None) -> None:
        self._end(session, error or PeerLostError(reason), Goodbye(Ending.ABORTED, reason))

    def on_packet(self, route: Route, frames: Sequence[Buffer], now: float, host: str = "") -> None:
        """Take in anything at all. `host` is needed with the first packet of a route only."""
        session = self._routes.get(route)
        if session is None and route in self._left_routes:
            return
        try:
            packet = decode_packet(frames)
            if session is None:
                session = self._admit(route, packet, host, now)
                if session is None:
                    return
            session.bytes_received += sum(map(len, frames))
            self._handle(session, packet, now)
        except ProtocolError as error:
            self.refused += 1
            if session is None:
                self._remember(route)
            else:
                self.abort(session, f"the link broke the protocol: {error}")
            return
        self.flush(session, now)
        self._carrier.changed(session)

    def on_lost(self, route: Route, now: float, trouble: str = _DISCONNECTED) -> None:
        if session := self._routes.get(route):
            if session.connected or not session.established:
                session.trouble = trouble
            else:
                session.trouble = _DISCONNECTED
            self._leave_route(session, flush=False)
            session.attempt_time = now
            self._schedule(session)

    def tick(self, now: float) -> None:
        # While this node was frozen it could not listen, so that time is not held against peers.
        late = now - self.deadline
        self.deadline = math.inf
        for session in list(self.sessions.values()):
            if late > session.beat / 2:
                session.last_heard = min(now, session.last_heard + late)
                session.last_progress = min(now, session.last_progress + late)
            self._tick(session, now)
            self._schedule(session)

    def _tick(self, session: Session, now: float) -> None:
        if now >= session.last_heard + session.patience:
            what = "silent for" if session.established else f"no answer from {session.address} in"
            error = PeerLostError(f"{what} {session.patience:g} s: {session.trouble}")
            reason = f"it heard nothing from this node for {session.patience:g} s"
            self.abort(session, reason, error)
        elif session.closing and now >= session.last_progress + session.patience:
            self.abort(session, "it was closing, and its last messages were not being read")
        elif session.dialled and now >= self._redial_time(session):
            self._redial(session, now)
        elif session.connected and now >= session.last_sent + session.beat / 2:
            session.heartbeat()  # early ones too, so that many links share one tick
            self.flush(session, now)

    def _schedule(self, session: Session) -> None:
        if session.error is not None:
            return
        due = session.last_heard + session.patience
        if session.connected:
            due = min(due, session.last_sent + session.beat)
        if session.dialled:
            due = min(due, self._redial_time(session))
        if due < self.deadline:
            self.deadline = due
            self._carrier.deadline_moved()

    def _redial_time(self, session: Session) -> float:
        if session.route is None:
            return session.attempt_time + min(REDIAL_DELAY, session.beat / 4)
        # A connection can die without a word, as when a NAT forgets it.
        wait = self._settings.failure_timeout / 2
        if not session.established:
            wait = max(wait, _MIN_GREETING_WAIT)
        return max(session.attempt_time, session.last_heard) + wait

    def _redial(self, session: Session, now: float) -> None:
        self._leave_route(session, flush=False)
        session.attempt += 1
        session.attempt_time = now
        session.route = self._carrier.dial(session)
        if session.route is not None:
            self._routes[session.route] = session
            timeout, received = self._settings.failure_timeout, session.inbox.received
            hello = Hello(
                session.name, session.token, session.attempt, timeout, received, session.grant()
            )
            self._transmit(session, hello.encode())

    def _admit(self, route: Route, packet: Packet, host: str, now: float) -> Session | None:
        """Give a new route to the link that its first packet names, if there is to be one."""
        if isinstance(packet, OtherVersion):
            reason = f"it speaks link version {LINK_VERSION}, not {packet.version}"
            self._turn_away(route, Goodbye(Ending.REFUSED, reason))
            return None
        if not isinstance(packet, Hello):
            raise ProtocolError("a stranger did not say hello")
        session = self.sessions.get((False, packet.session))
        if packet.token not in (NO_TOKEN, session and session.token):
            self._turn_away(route, Goodbye(Ending.UNKNOWN_LINK))
            return None
        if session is None:
            if max(len(self.sessions), len(self.backlog)) >= MAX_PEERS:
                reason = f"it has {MAX_PEERS} peers already"
                self._turn_away(route, Goodbye(Ending.REFUSED, reason))
                return None
            session = Session(self._settings, now, packet.session, host, dialled=False)
            session.token = b"\x01" + self._carrier.random_bytes(7)
            self.sessions[False, session.name] = session
            self.backlog.append(session)
            self._carrier.changed(None)
        elif packet.attempt <= session.attempt:
            self._remember(route)  # a later connection has overtaken this one
            return None
        self._leave_route(session, flush=False)
        session.attempt, session.route = packet.attempt, route
        self._routes[route] = session
        return session

    def _handle(self, session: Session, packet: Packet, now: float) -> None:
        if isinstance(packet, Data) and session.connected:
            session.on_data(packet, now)
        elif isinstance(packet, Goodbye):
            self._end(session, _error_for(packet, session), None)
        elif isinstance(packet, Hello) and not session.connected and not session.dialled:
            self._resume(session, packet, now)
            timeout, received = self._settings.failure_timeout, session.inbox.received
            welcome = Welcome(session.token, timeout, received, session.grant())
            self._transmit(session, welcome.encode())
        elif isinstance(packet, Welcome) and not session.connected and session.dialled:
            session.token, session.patience = packet.token, self._settings.failure_timeout
            self._resume(session, packet, now)
        else:
            raise ProtocolError("a packet is out of place")

    def _resume(self, session: Session, greeting: Hello | Welcome, now: float) -> None:
        session.resume(greeting.failure_timeout, greeting.received, greeting.credit, now)
        session.connected, session.trouble = True, _SILENT
        self._schedule(session)

    def _transmit(self, session: Session, frames: list[Buffer]) -> None:
        if not session.writable:
            return
        if self._carrier.transmit(session.route, frames):
            session.bytes_sent += sum(map(len, frames))
        else:
            # The route is kept, as the peer's last packets and its goodbye may still be unread.
            session.writable, session.trouble = False, _DISCONNECTED

    def _end(self, session: Session, error: VoidError, goodbye: Goodbye | None) -> None:
        if session.error is not None:
            return
        session.error = error
        if goodbye and session.route is not None:
            self._carrier.transmit(session.route, goodbye.encode())
        self._leave_route(session, flush=goodbye is not None and session.connected)
        session.outbox.discard()
        session.inbox.discard_unfinished()
        del self.sessions[session.dialled, session.name]
        self._carrier.changed(session)

    def _leave_route(self, session: Session, flush: bool) -> None:
        route, session.route, session.connected = session.route, None, False
        session.writable = True
        if route is not None:
            del self._routes[route]
            if not session.dialled:
                self._remember(route)
            self._carrier.hang_up(route, flush)

    def _turn_away(self, route: Route, goodbye: Goodbye) -> None:
        self.refused += goodbye.ending is Ending.REFUSED
        self._carrier.transmit(route, goodbye.encode())
        self._remember(route)

    def _remember(self, route: Route) -> None:
        """A listener cannot close one connection, so it ignores what still comes on it."""
        self._left_routes[route] = None
        if len(self._left_routes) > _REMEMBERED_ROUTES:
            del self._left_routes[next(iter(self._left_routes))]


def _error_for(goodbye: Goodbye, session: Session) -> VoidError:
    match goodbye.ending:
        case Ending.CLOSED:
            return PeerLostError("it closed the link")
        case Ending.UNKNOWN_LINK:
            return PeerLostError("it no longer knows this link: it was restarted, or gave up on it")
        case Ending.REFUSED if not session.established:
            return HandshakeError(f"{session.address} refused the link: {goodbye.reason}")
        case _:
            return PeerLostError(f"it ended the link: {goodbye.reason}")
