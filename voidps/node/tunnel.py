"""The master's end of a link that a node has dialled to a relay.

To the rest of the master it is a link like any other, so joining, leaving and the drivers' hooks
are the same wherever a worker sits.
"""

import asyncio
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from voidps.errors import PeerLostError
from voidps.node.concurrency import now
from voidps.node.peers import Peer
from voidps.node.protocol import Downward, TunnelShut
from voidps.transport import Link
from voidps.wire import Buffer, VoidMessage


def as_arrays(frames: Iterable[Buffer]) -> tuple[np.ndarray, ...]:
    """A message's frames as a field of another, without copying them."""
    return tuple(np.frombuffer(frame, np.uint8) for frame in frames)


def as_frames(arrays: Iterable[np.ndarray]) -> list[memoryview]:
    return [array.data for array in arrays]


class Tunnel(Link):
    def __init__(
        self,
        number: int,
        address: str,
        relay: Peer,
        carrier: Link,
        tell_relay: Callable[[VoidMessage], None],
    ) -> None:
        """`carrier` is the link to `relay`, which may itself be a tunnel."""
        self.number, self.relay, self.tell_relay = number, relay, tell_relay
        self.ordinal = 0
        """Of the last message, as its sender counts. The relay keeps some for itself."""
        self.heard_at = now()
        self._address, self._carrier = address, carrier
        self._is_trusted = False
        self._unread: list[memoryview] | None = None
        self._cause_of_death: str | None = None
        self._has_news, self._is_idle = asyncio.Event(), asyncio.Event()

    @property
    def address(self) -> str:
        return self._address

    @property
    def bytes_sent(self) -> int:
        return 0  # the carrier counts them

    @property
    def bytes_received(self) -> int:
        return 0

    @property
    def queued_bytes(self) -> int:
        return 0 if self._cause_of_death else self._carrier.queued_bytes

    @property
    def silence(self) -> float:
        return now() - self.heard_at

    def trust(self) -> None:
        self._is_trusted = True

    def send(self, frames: Sequence[Buffer]) -> None:
        send_through([self], frames)

    async def drain(self, limit: int = 0) -> None:
        if not self._cause_of_death:
            await self._carrier.drain(limit)

    async def receive(self) -> list[memoryview]:
        while self._unread is None:
            self._is_idle.set()
            if self._cause_of_death:
                raise PeerLostError(self._cause_of_death)
            self._has_news.clear()
            await self._has_news.wait()
        frames, self._unread = self._unread, None
        return frames

    async def close(self) -> None:
        self._shut(None)

    def abort(self, reason: str) -> None:
        self._shut(reason)

    @property
    def is_open(self) -> bool:
        return self._cause_of_death is None

    async def hand_over(self, frames: list[memoryview]) -> None:
        """Return once the message has been dealt with, so that a relay's keep their order.

        A stranger's may wait for long, and must not hold up the others'.
        """
        if self._unread is not None:
            self.abort("it did not wait for an answer")
        if self.is_open:
            self._unread, self.heard_at = frames, now()
            self._is_idle.clear()
            self._has_news.set()
            if self._is_trusted:
                await self._is_idle.wait()

    def end(self, cause: str) -> None:
        """The relay knows already, or is gone."""
        self._cause_of_death = self._cause_of_death or cause or "the link was closed"
        self._has_news.set()
        self._is_idle.set()

    def _shut(self, reason: str | None) -> None:
        if self.is_open:
            self.tell_relay(TunnelShut(self.number, reason))
            self.end(reason or "")


def send_through(tunnels: Iterable[Tunnel], frames: Sequence[Buffer]) -> None:
    """The message goes to each relay once, however many of its tunnels it is for."""
    by_relay: dict[str, list[Tunnel]] = {}
    for tunnel in tunnels:
        if tunnel.is_open:
            by_relay.setdefault(tunnel.relay.id, []).append(tunnel)
    for group in by_relay.values():
        group[0].tell_relay(Downward(tuple(each.number for each in group), as_arrays(frames)))
