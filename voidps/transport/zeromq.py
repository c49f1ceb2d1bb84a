"""Links over TCP: a ROUTER socket to listen, and a DEALER for each attempt to connect."""

import asyncio
import ipaddress
import math
import os
import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field

import zmq

from voidps.config import Address
from voidps.errors import ConfigurationError
from voidps.transport.base import Buffer, LinkSettings
from voidps.transport.curve import Keys, asks_for_secret, secret_mismatch
from voidps.transport.endpoint import MAX_PEERS, REDIAL_DELAY, Route, RoutedLink
from voidps.transport.forks import release_in_children
from voidps.transport.pump import Pump
from voidps.transport.shell import EndpointTransport
from voidps.transport.sockets import (
    AcceptedRoute,
    DiallingSocket,
    ListeningSocket,
    start_authenticator,
)
from voidps.transport.streams import WINDOW_BYTES

_LOOKUP_EVERY = 2.0
_PROBE_TIMEOUT = 2.0
_REJECTIONS_FOR_PROOF = 3  # one could be a listener that was just shutting down


@dataclass
class _Destination:
    """What is known of an address that is being dialled."""

    candidates: list[Address] = field(default_factory=list)
    trouble: str = "its name was not looked up in time"
    rejected_by: Address | None = None


class ZmqTransport(EndpointTransport):
    """Keeps its links on a private thread, so a caller that blocks its loop stays alive."""

    def __init__(self) -> None:
        super().__init__()
        self._pump: Pump | None = None
        self._keys: Keys | None = None
        self._listeners: list[ListeningSocket] = []
        self._diallers: dict[DiallingSocket, RoutedLink] = {}
        self._destinations: dict[RoutedLink, _Destination] = {}

    async def open(self, settings: LinkSettings) -> None:
        keys = await asyncio.to_thread(Keys.derive, settings.secret) if settings.secret else None
        self._start(settings)
        self._keys = keys
        _keep_chunks_on_the_heap()
        self._pump = self._lock = pump = Pump(self._opened(), self._on_crash)
        pump.context.set(zmq.MAX_SOCKETS, 4 * MAX_PEERS)
        with pump:
            start_authenticator(pump, keys)
        release_in_children(self)

    async def listen(self, address: str) -> str:
        wanted = Address.parse(address)
        try:
            numeric, *_ = await _look_up(wanted)
            endpoint = self._opened()
            assert self._pump
            with self._pump:
                listener = ListeningSocket(self._pump, endpoint, self._keys, numeric)
                self._listeners.append(listener)
        except (OSError, UnicodeError, zmq.ZMQError) as error:
            cause = zmq.strerror(error.errno or 0) if isinstance(error, zmq.ZMQError) else error
            raise ConfigurationError(f"cannot listen on {address}: {cause}") from None
        return str(Address(wanted.host, listener.address.port))

    async def close(self) -> None:
        self._shut_down()
        if self._pump:
            await self._pump.join()

    def now(self) -> float:
        return time.monotonic()

    def random_bytes(self, count: int) -> bytes:
        return os.urandom(count)

    def dial(self, link: RoutedLink) -> Route | None:
        address = Address.parse(link.address)
        destination = self._destinations.setdefault(link, _Destination(_as_numeric(address)))
        if not destination.candidates:
            link.trouble = destination.trouble
            return None
        target = destination.candidates[(link.attempt - 1) % len(destination.candidates)]
        assert self._pump
        try:
            dialler = DiallingSocket(self._pump, self._opened(), self._keys, target)
        except zmq.ZMQError as error:
            link.trouble = f"no socket could be opened: {error}"
            return None
        self._diallers[dialler] = link
        return dialler

    def transmit(self, route: Route, frames: list[Buffer]) -> bool:
        assert isinstance(route, DiallingSocket | AcceptedRoute)
        return self._pump is not None and route.send(frames)

    def hang_up(self, route: Route, flush: bool) -> None:
        if isinstance(route, DiallingSocket) and self._pump:
            destination = self._destinations[self._diallers.pop(route)]
            if route.answered:
                destination.candidates = [route.address]
            elif route.rejected:
                destination.rejected_by = route.address
            route.close(flush)

    def changed(self, link: RoutedLink | None) -> None:
        if link is not None and link.error is not None:
            self._destinations.pop(link, None)
        super().changed(link)

    def deadline_moved(self) -> None:
        if self._pump:
            self._pump.ring()

    def disown(self) -> tuple[list[Address], list[Address]]:
        """In a forked child, where the thread is gone and the lock may be held for ever."""
        self._pump, self._lock, self._waiters = None, threading.RLock(), {}
        bound, self._listeners = [listener.address for listener in self._listeners], []
        with suppress(Exception):  # the fork may have caught the thread halfway through a change
            self._end_links("the link belongs to the process from which this one was forked")
        return bound, [dialler.address for dialler in self._diallers]

    def _wake(self, future: asyncio.Future[None]) -> None:
        if self._pump:
            self._pump.wake(future)

    def _on_crash(self, error: Exception) -> None:
        self._shut_down(f"the transport failed: {error!r}")

    def _shut_down(self, *cause: str) -> None:
        with self._lock:
            self._end_links(*cause)
            while self._listeners:
                self._listeners.pop().close(flush=True)
            if self._pump:
                self._pump.stop()

    async def _until_answered(self, link: RoutedLink) -> None:
        """While the thread dials, look the name up afresh and find out why attempts fail."""
        address = Address.parse(link.address)
        looked_up, rejections = -math.inf, 0
        while link.error is None and not link.established:
            destination = self._destinations.get(link) or _Destination()
            with suppress(TimeoutError):
                async with asyncio.timeout(link.last_heard + link.patience - self.now()):
                    if self.now() > looked_up + _LOOKUP_EVERY and not _as_numeric(address):
                        await _refresh(destination, address)
                        looked_up = self.now()
                    rejections = await self._diagnose(link, destination, rejections)
            with suppress(TimeoutError):
                async with asyncio.timeout(REDIAL_DELAY):
                    await super()._until_answered(link)

    async def _diagnose(self, link: RoutedLink, destination: _Destination, rejections: int) -> int:
        """Count the handshakes in a row that a live ZeroMQ listener broke off."""
        rejected_by = destination.rejected_by
        if rejected_by is None:
            return rejections
        here = self._keys is not None
        there = await asks_for_secret(rejected_by.host, rejected_by.port, _PROBE_TIMEOUT)
        destination.rejected_by = None
        if there is None or not (here or there) or link.established:
            return 0
        if here != there or rejections + 1 == _REJECTIONS_FOR_PROOF:
            raise secret_mismatch(link.address, here, there)
        return rejections + 1


def _keep_chunks_on_the_heap() -> None:
    """libzmq allocates each chunk anew, and glibc would hand back and fault in its pages each time.

    glibc stops doing so for sizes below the largest block that it has freed. This one is never
    touched, so it costs no memory, and it saves thousands of page faults in a transfer of 100 MB.
    """
    bytes(WINDOW_BYTES)


def _as_numeric(address: Address) -> list[Address]:
    try:
        return [Address(str(ipaddress.ip_address(address.host)), address.port)]
    except ValueError:
        return []


async def _look_up(address: Address) -> list[Address]:
    """libzmq would try only one of a name's addresses. IPv4 comes first, at both ends."""
    if numeric := _as_numeric(address):
        return numeric
    loop = asyncio.get_running_loop()
    found = await loop.getaddrinfo(address.host, None, type=socket.SOCK_STREAM)
    hosts = sorted(dict.fromkeys(str(entry[4][0]) for entry in found), key=lambda host: ":" in host)
    return [Address(host, address.port) for host in hosts]


async def _refresh(destination: _Destination, address: Address) -> None:
    """A container's name may appear late, or come back with another address."""
    try:
        destination.candidates = await _look_up(address)
    except (OSError, UnicodeError) as error:
        destination.trouble = f"its name cannot be looked up ({error})"
