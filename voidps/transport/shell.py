"""The asyncio face of an `Endpoint`, which both transports share. They add the network."""

import asyncio
import threading
from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from voidps.config import Address
from voidps.errors import ConfigurationError, PeerLostError
from voidps.transport.base import Buffer, Link, LinkSettings, Transport
from voidps.transport.endpoint import Endpoint, Route, Session

_READS_BETWEEN_YIELDS = 32
_CLOSED = "the transport was closed"


class EndpointTransport(Transport):
    """A transport that is its endpoint's `Carrier`."""

    def __init__(self) -> None:
        self._endpoint: Endpoint | None = None
        self._closed = False
        self._lock: AbstractContextManager[Any] = threading.RLock()  # around the endpoint
        self._waiters: dict[Session | None, dict[asyncio.Future[None], Callable[[], bool]]] = {}

    @abstractmethod
    def now(self) -> float: ...

    @abstractmethod
    def random_bytes(self, count: int) -> bytes: ...

    @abstractmethod
    def dial(self, session: Session) -> Route | None: ...

    @abstractmethod
    def transmit(self, route: Route, frames: list[Buffer]) -> bool: ...

    @abstractmethod
    def hang_up(self, route: Route, flush: bool) -> None: ...

    @abstractmethod
    def deadline_moved(self) -> None: ...

    @property
    def refused(self) -> int:
        return self._endpoint.refused if self._endpoint else 0

    def new_id(self) -> str:
        return self.random_bytes(6).hex()

    async def accept(self) -> Link:
        backlog = self._opened().backlog
        while True:
            await self._until(None, lambda: self._closed or bool(backlog))
            with self._lock:
                if self._closed:
                    raise PeerLostError(_CLOSED)
                if backlog:
                    return SessionLink(self, backlog.popleft())

    async def connect(self, address: str, timeout: float) -> Link:
        endpoint = self._opened()
        Address.parse(address)
        with self._lock:
            session = endpoint.dial(address, timeout, self.now())
        try:
            await self._until_answered(session)
        except BaseException:
            with self._lock:
                endpoint.abort(session, "it stopped dialling")
            raise
        if session.error and not session.established:
            raise session.error
        return SessionLink(self, session)

    def changed(self, session: Session | None) -> None:
        waiters = self._waiters.get(session)
        if waiters and not self._is_suspended(session):
            for future in [future for future, ready in waiters.items() if ready()]:
                del waiters[future]
                self._wake(future)

    def _start(self, settings: LinkSettings) -> None:
        if self._endpoint or self._closed:
            raise ConfigurationError("a transport serves one node, once: give each node a new one")
        self._endpoint = Endpoint(settings, self)

    def _opened(self) -> Endpoint:
        if self._closed:
            raise PeerLostError(_CLOSED)
        if self._endpoint is None:
            raise ConfigurationError("the transport has not been opened")
        return self._endpoint

    def _end_links(self, reason: str = "its node shut down", cause: str = _CLOSED) -> None:
        with self._lock:
            self._closed = True
            if endpoint := self._endpoint:
                for session in list(endpoint.sessions.values()):
                    endpoint.abort(session, reason, PeerLostError(cause))
                endpoint.backlog.clear()
            self._recheck_waiters()

    def _recheck_waiters(self) -> None:
        for session in list(self._waiters):
            self.changed(session)

    def _is_suspended(self, session: Session | None) -> bool:
        """Whether callers must see nothing happen, as on a frozen host."""
        return False

    def _queued(self, session: Session) -> None:
        """Called after each `send`."""

    def _wake(self, future: asyncio.Future[None]) -> None:
        if not future.done():
            future.set_result(None)

    async def _until_answered(self, session: Session) -> None:
        await self._until(session, lambda: session.established or session.error is not None)

    async def _until_closed(self, session: Session) -> None:
        await self._until(session, lambda: session.error is not None)

    async def _until(self, session: Session | None, ready: Callable[[], bool]) -> bool:
        """Wait for `ready`, which is tried whenever the link changes. Says if it had to wait."""
        with self._lock:
            if ready() and not self._is_suspended(session):
                return False
            future = asyncio.get_running_loop().create_future()
            self._waiters.setdefault(session, {})[future] = ready
        try:
            await future
        finally:
            with self._lock:
                waiters = self._waiters.get(session, {})
                waiters.pop(future, None)
                if not waiters:
                    self._waiters.pop(session, None)
        return True


class SessionLink(Link):
    def __init__(self, transport: EndpointTransport, session: Session) -> None:
        self._transport = transport
        self._endpoint = transport._opened()
        self._session = session
        self._reads_without_yield = 0

    @property
    def address(self) -> str:
        return self._session.address

    @property
    def bytes_sent(self) -> int:
        return self._session.bytes_sent

    @property
    def bytes_received(self) -> int:
        return self._session.bytes_received

    @property
    def queued_bytes(self) -> int:
        return self._session.outbox.held_bytes

    @property
    def silence(self) -> float:
        return max(0.0, self._transport.now() - self._session.last_heard)

    def trust(self) -> None:
        with self._transport._lock:
            self._session.inbox.trusted = True
            self._flush()

    def send(self, frames: Sequence[Buffer]) -> None:
        session = self._session
        with self._transport._lock:
            if session.error is None and not session.closing:
                session.outbox.add(frames)
                self._transport._queued(session)
                self._flush()

    async def drain(self, limit: int = 0) -> None:
        session, transport = self._session, self._transport
        if self.queued_bytes <= limit:
            return
        with transport._lock:
            session.impatient += 1
            self._flush()
        try:
            await transport._until(session, lambda: self.queued_bytes <= max(limit, 0))
        finally:
            with transport._lock:
                session.impatient -= 1

    async def receive(self) -> list[memoryview]:
        session, transport = self._session, self._transport
        self._reads_without_yield += 1
        if self._reads_without_yield > _READS_BETWEEN_YIELDS:
            self._reads_without_yield = 0
            await asyncio.sleep(0)  # or a fast sender would starve the loop's other tasks
        while True:
            if await transport._until(session, self._is_readable):
                self._reads_without_yield = 0
            with transport._lock:
                if session.inbox:
                    frames = session.inbox.pop()
                    self._flush()
                    return frames
                if session.error:
                    raise PeerLostError(str(session.error))

    async def close(self) -> None:
        with self._transport._lock:
            self._endpoint.close(self._session, self._transport.now())
        await self._transport._until_closed(self._session)

    def abort(self, reason: str) -> None:
        with self._transport._lock:
            self._endpoint.abort(self._session, reason)

    def _is_readable(self) -> bool:
        return bool(self._session.inbox) or self._session.error is not None

    def _flush(self) -> None:
        self._endpoint.flush(self._session, self._transport.now())
