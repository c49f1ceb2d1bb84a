"""A node's links to the peers that it has shaken hands with, and one reader for each."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Iterable
from dataclasses import dataclass, field

from voidps.errors import PeerLostError, ProtocolError, VoidError
from voidps.node.concurrency import Background
from voidps.node.peers import NodeRole, Peer
from voidps.node.protocol import MessageRefused
from voidps.node.tunnel import Tunnel, send_through
from voidps.transport import Link
from voidps.wire import MessageCodec, VoidMessage

logger = logging.getLogger("voidps")

_SECONDS_BETWEEN_YIELDS = 0.002
_REFUSALS_LOGGED = 10

PassOn = Callable[[int, list[memoryview]], Awaitable[None]]
"""It is given a message's number on its link, and its frames."""


@dataclass(eq=False)
class Channel:
    peer: Peer
    link: Link
    sent: int = 0
    received: int = 0
    pass_on: PassOn | None = None
    """On a relay: takes the messages that are meant for the master."""
    claimed: Collection[type] = ()
    """The types that this node takes nevertheless."""
    reader: asyncio.Task[None] = field(init=False)


@dataclass(eq=False)
class Links:
    """Hands each peer's messages to `deliver` in order, and reads on only when that returns."""

    codec: MessageCodec
    background: Background
    budget: int
    deliver: Callable[[Peer, VoidMessage], Awaitable[None]]
    on_lost: Callable[[Peer, PeerLostError], Awaitable[None]]
    channels: dict[str, Channel] = field(default_factory=dict)
    refused: int = 0
    _closed_links_sent: int = 0
    _closed_links_received: int = 0

    @property
    def bytes_sent(self) -> int:
        return self._closed_links_sent + sum(c.link.bytes_sent for c in self.channels.values())

    @property
    def bytes_received(self) -> int:
        open_links = sum(channel.link.bytes_received for channel in self.channels.values())
        return self._closed_links_received + open_links

    def attach(self, peer: Peer, link: Link, pass_on: PassOn | None = None) -> None:
        channel = self.channels[peer.id] = Channel(peer, link, pass_on=pass_on)
        link.trust()
        channel.reader = self.background.spawn(self._read(channel))

    async def detach(self, peer_id: str, reason: str) -> None:
        """End the link, and return once its last message and its loss have been dealt with."""
        if channel := self.channels.get(peer_id):
            channel.link.abort(reason)
            await asyncio.wait([channel.reader])

    async def close_all(self) -> None:
        """The latest first, as a tunnel is younger than the link that carries it."""
        await asyncio.gather(*(each.link.close() for each in reversed(self.channels.values())))

    def send(self, peer_ids: Iterable[str], message: VoidMessage) -> None:
        """Queue `message` for those of the peers that are linked."""
        frames, tunnels = self.codec.encode(message), []
        for peer_id in peer_ids:
            if channel := self.channels.get(peer_id):
                channel.sent += 1
                if isinstance(channel.link, Tunnel):
                    tunnels.append(channel.link)
                else:
                    channel.link.send(frames)
        send_through(tunnels, frames)

    def refuse(self, sender: object, error: VoidError) -> None:
        self.refused += 1
        if self.refused <= _REFUSALS_LOGGED:
            logger.warning("from %s: %s", sender, error)

    async def _read(self, channel: Channel) -> None:
        loop = asyncio.get_running_loop()
        link, next_yield = channel.link, 0.0
        # Only clients are made to wait: two shards that waited for each other would deadlock.
        is_client = channel.peer.role is NodeRole.WORKER
        while True:
            if is_client and link.queued_bytes > self.budget:
                await link.drain(self.budget)
            try:
                # In a deque, so that this frame holds no reference while the next one arrives.
                arrived = deque([await link.receive()])
            except PeerLostError as error:
                lost = PeerLostError(f"lost {channel.peer}: {error}")
                lost.__cause__ = error
                break
            await self._handle(channel, arrived.pop())
            if loop.time() > next_yield:
                await asyncio.sleep(0)
                next_yield = loop.time() + _SECONDS_BETWEEN_YIELDS
        try:
            await self.on_lost(channel.peer, lost)
        finally:
            self._closed_links_sent += link.bytes_sent
            self._closed_links_received += link.bytes_received
            del self.channels[channel.peer.id]

    async def _handle(self, channel: Channel, frames: list[memoryview]) -> None:
        link = channel.link
        channel.received = link.ordinal if isinstance(link, Tunnel) else channel.received + 1
        if channel.pass_on and self.codec.kind_of(frames) not in channel.claimed:
            await channel.pass_on(channel.received, frames)
            return
        try:
            await self.deliver(channel.peer, self.codec.decode(frames))
        except ProtocolError as error:
            self.refuse(channel.peer, error)
            self.send([channel.peer.id], MessageRefused(channel.received, str(error)))
