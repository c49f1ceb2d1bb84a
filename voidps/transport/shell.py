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
from voidps.transport.endpoint import Carrier, Endpoint, RoutedLink

_READS_BETWEEN_YIELDS = 32
_CLOSED = "the transport was closed"


class EndpointTransport(Transport, Carrier):
    """A transport that is its endpoint's `Carrier`."""

    def __init__(self) -> None:
        self._endpoint: Endpoint | None = None
        self._closed = False
        self._lock: AbstractContextManager[Any] = threading.RLock()  # around the endpoint
        self._waiters: dict[RoutedLink | None, dict[asyncio.Future[None], Callable[[], bool]]] = {}

    @abstractmethod
    def now(self) -> float: ...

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
                    return EndpointLink(self, backlog.popleft())

    async def connect(self, address: str, timeout: float) -> Link:
        endpoint = self._opened()
        Address.parse(address)
        with self._lock:
            link = endpoint.dial(address, timeout, self.now())
        try:
            await self._until_answered(link)
        except BaseException:
            with self._lock:
                endpoint.abort(link, "it stopped dialling")
            raise
        if link.error and not link.established:
            raise link.error
        return EndpointLink(self, link)

    def changed(self, link: RoutedLink | None) -> None:
        waiters = self._waiters.get(link)
        if waiters and not self._is_suspended(link):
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

    def _end_links(self, cause: str = _CLOSED) -> None:
        with self._lock:
            self._closed = True
            if endpoint := self._endpoint:
                for link in list(endpoint.links.values()):
                    endpoint.abort(link, "its node shut down", PeerLostError(cause))
                endpoint.backlog.clear()
            self._recheck_waiters()

    def _recheck_waiters(self) -> None:
        for link in list(self._waiters):
            self.changed(link)

    def _is_suspended(self, link: RoutedLink | None) -> bool:
        """Whether callers must see nothing happen, as on a frozen host."""
        return False

    def _queued(self, link: RoutedLink) -> None:
        """Called after each `send`."""

    def _wake(self, future: asyncio.Future[None]) -> None:
        if not future.done():
            future.set_result(None)

    async def _until_answered(self, link: RoutedLink) -> None:
        await self._until(link, lambda: link.established or link.error is not None)

    async def _until_closed(self, link: RoutedLink) -> None:
        await self._until(link, lambda: link.error is not None)

    async def _until(self, link: RoutedLink | None, ready: Callable[[], bool]) -> bool:
        """Wait for `ready`, which is tried whenever the link changes. Says if it had to wait."""
        with self._lock:
            if ready() and not self._is_suspended(link):
                return False
            future = asyncio.get_running_loop().create_future()
            self._waiters.setdefault(link, {})[future] = ready
        try:
            await future
        finally:
            with self._lock:
                waiters = self._waiters.get(link, {})
                waiters.pop(future, None)
                if not waiters:
                    self._waiters.pop(link, None)
        return True


class EndpointLink(Link):
    """A caller's handle on one of the endpoint's links."""

    def __init__(self, transport: EndpointTransport, link: RoutedLink) -> None:
        self._transport = transport
        self._endpoint = transport._opened()
        self._state = link
        self._reads_without_yield = 0

    @property
    def address(self) -> str:
        return self._state.address

    @property
    def bytes_sent(self) -> int:
        return self._state.bytes_sent

    @property
    def bytes_received(self) -> int:
        return self._state.bytes_received

    @property
    def queued_bytes(self) -> int:
        return self._state.outgoing.held_bytes

    @property
    def silence(self) -> float:
        return max(0.0, self._transport.now() - self._state.last_heard)

    def trust(self) -> None:
        with self._transport._lock:
            self._state.incoming.trusted = True
            self._flush()

    def send(self, frames: Sequence[Buffer]) -> None:
        link = self._state
        with self._transport._lock:
            if link.error is None and not link.closing:
                link.outgoing.add(frames)
                self._transport._queued(link)
                self._flush()

    async def drain(self, limit: int = 0) -> None:
        link, transport = self._state, self._transport
        if self.queued_bytes <= limit:
            return
        with transport._lock:
            link.impatient += 1
            self._flush()
        try:
            await transport._until(link, lambda: self.queued_bytes <= max(limit, 0))
        finally:
            with transport._lock:
                link.impatient -= 1

    async def receive(self) -> list[memoryview]:
        link, transport = self._state, self._transport
        self._reads_without_yield += 1
        if self._reads_without_yield > _READS_BETWEEN_YIELDS:
            self._reads_without_yield = 0
            await asyncio.sleep(0)  # or a fast sender would starve the loop's other tasks
        while True:
            if await transport._until(link, self._is_readable):
                self._reads_without_yield = 0
            with transport._lock:
                if link.incoming:
                    frames = link.incoming.pop()
                    self._flush()
                    return frames
                if link.error:
                    raise PeerLostError(str(link.error))

    async def close(self) -> None:
        with self._transport._lock:
            self._endpoint.close(self._state, self._transport.now())
        await self._transport._until_closed(self._state)

    def abort(self, reason: str) -> None:
        with self._transport._lock:
            self._endpoint.abort(self._state, reason)

    def _is_readable(self) -> bool:
        return bool(self._state.incoming) or self._state.error is not None

    def _flush(self) -> None:
        self._endpoint.flush(self._state, self._transport.now())
