"""A scripted network inside one event loop, under the same links that ZeroMQ carries.

It has no thread and no clock but the loop's, and all of its chance comes from its seed. Under
`run_simulated`, a run is therefore the same every time.
"""

import asyncio
import math
import random
from collections import Counter, defaultdict, deque

from voidps.config import Address
from voidps.errors import ConfigurationError, HandshakeError
from voidps.transport.base import Buffer, LinkSettings
from voidps.transport.curve import secret_mismatch
from voidps.transport.endpoint import Route, RoutedLink
from voidps.transport.shell import EndpointTransport

_FIRST_FREE_PORT = 49152
_SLICE_BYTES = 16 << 10
"""A connection books this much of a link at a time, so that several take turns, as TCP's do."""


class _Shaper:
    """One direction of a host's link."""

    def __init__(self) -> None:
        self.bytes_a_second = math.inf
        self._free_at = 0.0

    def book(self, size: int, now: float) -> float:
        """When so many bytes will have passed, after all that was booked before."""
        self._free_at = max(self._free_at, now) + size / self.bytes_a_second
        return self._free_at


class MemoryNetwork:
    """Hosts, by name, and the faults between them.

    Ports belong to the whole network, so the host in an address is ignored. `delay`, `jitter`
    (seconds) and `bandwidth` (bytes a second, for each direction of each connection) may be
    changed at any time. `counters` proves that a fault had an effect: `connections_cut`,
    `packets_lost`, `packets_held`, `packets_throttled`, `freezes`, `kills` and `partitions`, beside
    `connections`, `packets` and `bytes`.
    """

    def __init__(
        self, seed: int = 0, delay: float = 0.0, jitter: float = 0.0, bandwidth: float = math.inf
    ) -> None:
        self.delay = delay
        self.jitter = jitter
        self.bandwidth = bandwidth
        self.counters: Counter[str] = Counter()
        self.peak_unread_bytes = 0  # the most that any link has held for its reader
        self.peak_queued_bytes = 0  # and for its peer
        self._random = random.Random(seed)
        self._transports: list[MemoryTransport] = []
        self._listeners: dict[int, MemoryTransport] = {}
        self._next_port = _FIRST_FREE_PORT
        self._ends: dict[_End, None] = {}
        self._partitions: set[tuple[str, str | None]] = set()  # never iterated
        self._uplinks: defaultdict[str, _Shaper] = defaultdict(_Shaper)
        self._downlinks: defaultdict[str, _Shaper] = defaultdict(_Shaper)

    def transport(self, host: str = "localhost") -> "MemoryTransport":
        """A new node's transport. One made after `kill(host)` is that host's restarted process."""
        transport = MemoryTransport(self, host)
        self._transports.append(transport)
        return transport

    def throttle(self, host: str, up: float = math.inf, down: float = math.inf) -> None:
        """Give the host a link of so many bytes a second, which all its connections share."""
        if not (up > 0 and down > 0):
            raise ConfigurationError("a link's rates must be above 0; `partition` stops one")
        self._uplinks[host].bytes_a_second, self._downlinks[host].bytes_a_second = up, down

    def cut(self, host: str, other: str | None = None) -> None:
        """Reset the host's connections (to `other`, or all), losing what is in flight."""
        for end in list(self._ends):
            if end.owner.host == host and other in (None, end.far.owner.host) and not end.broken:
                self.counters["connections_cut"] += 1
                end.reset()
                end.far.reset()

    def partition(self, host: str, other: str | None = None) -> None:
        """Let nothing pass between `host` and `other`, or everyone, until `heal`."""
        self.counters["partitions"] += 1
        self._partitions.add((host, other))

    def heal(self, host: str | None = None, other: str | None = None) -> None:
        """Undo that call of `partition`, or all of them. As with TCP, what was held arrives."""
        if host is None:
            self._partitions.clear()
        else:
            self._partitions -= {(host, other), (other, host)}
        self._release()

    def freeze(self, host: str) -> None:
        """Stop the host's traffic and timers; its callers see nothing happen until `thaw`."""
        for transport in self._on(host):
            self.counters["freezes"] += 1
            transport._frozen = True

    def thaw(self, host: str) -> None:
        for transport in self._on(host):
            transport._thaw()
        self._release()

    def kill(self, host: str, reset: bool = False) -> None:
        """End the host's processes without a word, and free their ports.

        Their callers see nothing happen again, except that closing works: cancel their tasks.
        With `reset`, peers see the connections close, as when the machine outlives the process.
        """
        if reset:
            self.cut(host)
        for transport in self._on(host):
            self.counters["kills"] += 1
            transport._kill()
        self._release()

    def _on(self, host: str) -> list["MemoryTransport"]:
        return [transport for transport in self._transports if transport.host == host]

    def _separates(self, one: str, other: str) -> bool:
        pairs = (one, other), (other, one), (one, None), (other, None)
        return bool(self._partitions) and one != other and not self._partitions.isdisjoint(pairs)

    def _release(self) -> None:
        for end in list(self._ends):
            end.schedule()


class _End:
    """One end of a connection, with the packets on their way to it. None stands for a close."""

    far: "_End"

    def __init__(self, owner: "MemoryTransport") -> None:
        self.owner = owner
        self.broken = False
        self._network = owner._network
        self._network._ends[self] = None
        self._coming: deque[tuple[float, bytes | None]] = deque()
        self._busy_until = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self._throttled: deque[bytes | None] = deque()
        self._slice_timer: asyncio.TimerHandle | None = None

    def carry(self, packet: bytes | None) -> None:
        network = self._network
        if self.broken or self not in network._ends:
            network.counters["packets_lost"] += packet is not None
        elif self._throttled or any(each.bytes_a_second < math.inf for each in self._shapers()):
            network.counters["packets_throttled"] += 1
            self._throttled.append(packet)
            if self._slice_timer is None:
                self._book_slice(0)
        else:
            self._set_off(packet)

    def _shapers(self) -> tuple[_Shaper, _Shaper]:
        network = self._network
        return network._uplinks[self.far.owner.host], network._downlinks[self.owner.host]

    def _book_slice(self, passed: int) -> None:
        """So many bytes of the first throttled packet have passed both hosts' links."""
        self._slice_timer = None
        while self._throttled and passed == len(self._throttled[0] or b""):
            self._set_off(self._throttled.popleft())
            passed = 0
        if self._throttled:
            size = min(len(self._throttled[0] or b"") - passed, _SLICE_BYTES)
            loop = asyncio.get_running_loop()
            when = max(each.book(size, loop.time()) for each in self._shapers())
            self._slice_timer = loop.call_at(when, self._book_slice, passed + size)

    def _set_off(self, packet: bytes | None) -> None:
        network = self._network
        start = max(self._busy_until, self.far.owner.now())
        self._busy_until = start + len(packet or b"") / network.bandwidth
        jitter = network.jitter * network._random.random()
        self._coming.append((self._busy_until + network.delay + jitter, packet))
        self.schedule()

    def reset(self) -> None:
        self._drop_packets()
        self.carry(None)
        self.broken = True

    def close(self) -> None:
        self._drop_packets()
        self._network._ends.pop(self, None)

    def schedule(self) -> None:
        if self._coming and self._timer is None:
            self._timer = asyncio.get_running_loop().call_at(self._coming[0][0], self._deliver)

    def _drop_packets(self) -> None:
        packets = [*self._throttled, *(packet for _, packet in self._coming)]
        self._network.counters["packets_lost"] += sum(packet is not None for packet in packets)
        self._throttled.clear()
        self._coming.clear()
        for timer in filter(None, (self._timer, self._slice_timer)):
            timer.cancel()
        self._timer = self._slice_timer = None

    def _deliver(self) -> None:
        self._timer = None
        owner, sender = self.owner, self.far.owner
        if owner._frozen or sender._frozen or self._network._separates(owner.host, sender.host):
            self._network.counters["packets_held"] += 1
            return
        _, packet = self._coming.popleft()
        self.schedule()
        owner._arrive(self, packet)


class MemoryTransport(EndpointTransport):
    """Made by `MemoryNetwork.transport`."""

    def __init__(self, network: MemoryNetwork, host: str) -> None:
        super().__init__()
        self.host = host
        self._network = network
        self._secret: str | None = None
        self._frozen = self._killed = False
        self._timer: asyncio.TimerHandle | None = None
        self._mismatches: dict[Route, tuple[RoutedLink, HandshakeError]] = {}

    async def open(self, settings: LinkSettings) -> None:
        self._start(settings)
        self._loop = asyncio.get_running_loop()
        self._secret = settings.secret

    async def listen(self, address: str) -> str:
        self._opened()
        network, wanted = self._network, Address.parse(address)
        port = wanted.port
        if port in network._listeners:
            raise ConfigurationError(f"cannot listen on {address}: Address already in use")
        while not port or port in network._listeners:
            port, network._next_port = network._next_port, network._next_port + 1
        if not self._killed:
            network._listeners[port] = self
        return str(Address(wanted.host, port))

    async def close(self) -> None:
        self._end_links()
        self._leave_network()

    def now(self) -> float:
        return self._loop.time()

    def random_bytes(self, count: int) -> bytes:
        return self._network._random.randbytes(count)

    def dial(self, link: RoutedLink) -> Route | None:
        listener = self._network._listeners.get(Address.parse(link.address).port)
        if listener is None or self._killed:
            if not link.established:
                link.trouble = "nothing is listening there"
            return None
        self._network.counters["connections"] += 1
        near, far = _End(self), _End(listener)
        near.far, far.far = far, near
        if listener._secret != self._secret:
            listener._opened().refused += 1
            error = secret_mismatch(link.address, bool(self._secret), bool(listener._secret))
            self._mismatches[near] = link, error
            far.close()
            near.carry(None)
        return near

    def transmit(self, route: Route, frames: list[Buffer]) -> bool:
        assert isinstance(route, _End)
        if not self._killed:
            packet, network = b"".join(frames), self._network
            network.counters["packets"] += 1
            network.counters["bytes"] += len(packet)
            route.far.carry(packet)
        return True

    def hang_up(self, route: Route, flush: bool) -> None:
        assert isinstance(route, _End)
        self._mismatches.pop(route, None)
        route.close()
        if not self._killed:
            route.far.carry(None)

    def deadline_moved(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._endpoint and self._endpoint.deadline < math.inf and not self._killed:
            self._timer = self._loop.call_at(self._endpoint.deadline, self._tick)

    def changed(self, link: RoutedLink | None) -> None:
        if link is not None:
            network = self._network
            network.peak_unread_bytes = max(network.peak_unread_bytes, link.incoming.held_bytes)
        super().changed(link)

    def _queued(self, link: RoutedLink) -> None:
        network = self._network
        network.peak_queued_bytes = max(network.peak_queued_bytes, link.outgoing.held_bytes)

    def _arrive(self, end: _End, packet: bytes | None) -> None:
        endpoint = self._opened()
        if packet is not None:
            endpoint.on_packet(end, [packet], self.now(), end.far.owner.host)
            return
        end.close()
        if end in self._mismatches and not self._mismatches[end][0].established:
            link, error = self._mismatches[end]
            endpoint.abort(link, "", error)
        else:
            endpoint.on_lost(end, self.now())

    def _tick(self) -> None:
        if not self._frozen:
            endpoint = self._opened()
            endpoint.tick(max(self.now(), endpoint.deadline))  # a loop may be a hair early

    def _is_suspended(self, link: RoutedLink | None) -> bool:
        if self._killed and link is not None and link.error is not None:
            return not link.closing and not self._closed
        return (self._frozen or self._killed) and not self._closed

    async def _until_closed(self, link: RoutedLink) -> None:
        if self._killed and self._endpoint:
            self._endpoint.abort(link, "its host was killed")
        else:
            await super()._until_closed(link)

    def _thaw(self) -> None:
        if self._frozen:
            self._frozen = False
            self.deadline_moved()
            self._recheck_waiters()

    def _kill(self) -> None:
        self._killed = True
        if self._frozen:  # what its callers sent meanwhile never left
            for end in list(self._network._ends):
                if end.far.owner is self and not end.broken:
                    end._drop_packets()
        self._leave_network()
        for link in list(self._endpoint.links.values()) if self._endpoint else ():
            if link.closing:
                self._opened().abort(link, "its host was killed")

    def _leave_network(self) -> None:
        network = self._network
        self._frozen = False
        if self._timer:
            self._timer.cancel()
        if self in network._transports:
            network._transports.remove(self)
        network._listeners = {p: t for p, t in network._listeners.items() if t is not self}
        for end in list(network._ends):
            if end.owner is self:
                self.hang_up(end, flush=True)
        network._release()
