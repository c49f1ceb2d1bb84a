"""The master's side of its relays: their numbers, and the tunnels that they carry."""

import itertools
import logging
from collections.abc import Callable
from functools import partial

from voidps.errors import HandshakeError, PeerLostError
from voidps.node.concurrency import now
from voidps.node.peers import NodeRole, Peer
from voidps.node.plugin.context import NodeCore
from voidps.node.protocol import Digest, Hello, TunnelOpened, TunnelShut, Upward
from voidps.node.tunnel import Tunnel, as_frames
from voidps.transport import Link

logger = logging.getLogger("voidps")


class Relays:
    def __init__(self, core: NodeCore, greet: Callable[[Link], object]) -> None:
        """`greet` is given each new tunnel, as it is each link that is dialled to the master."""
        self._router, self._membership, self._config = core.router, core.membership, core.config
        self._greet = greet
        self._tunnels: dict[str, dict[int, Tunnel]] = {}
        self._numbers: dict[str, int] = {}
        for kind, handler in {
            TunnelOpened: self._on_opened,
            Upward: self._on_upward,
            Digest: self._on_digest,
            TunnelShut: self._on_shut,
        }.items():
            core.router.route(kind, handler, [NodeRole.RELAY])  # type: ignore[arg-type]
        core.router.on_lost.append(self._on_lost)

    async def drop_predecessor(self, hello: Hello) -> None:
        """A new process with a relay's address and number shows that relay dead, missed or not."""
        for peer in list(self._router.peers.values()) if not hello.run else ():
            if (peer.role, peer.rank, peer.address) == (hello.role, hello.rank, hello.address):
                await self._router.links.detach(peer.id, "it has been restarted")

    def number_for(self, hello: Hello) -> int:
        """The one that it asks for or had, if that is free."""
        if self._config.shards:
            raise HandshakeError("a job with shards takes no relays: its workers dial each shard")
        taken = set(self._numbers.values())
        choices = itertools.chain(() if hello.rank is None else [hello.rank], itertools.count())
        number = self._numbers[hello.node] = next(each for each in choices if each not in taken)
        return number

    def _on_opened(self, relay: Peer, opened: TunnelOpened) -> None:
        carrier = self._router.links.channels[relay.id].link
        tell_relay = partial(self._router.links.send, [relay.id])
        tunnel = Tunnel(opened.tunnel, opened.address, relay, carrier, tell_relay)
        self._tunnels.setdefault(relay.id, {})[opened.tunnel] = tunnel
        self._greet(tunnel)

    async def _on_upward(self, relay: Peer, upward: Upward) -> None:
        if tunnel := self._tunnels.get(relay.id, {}).get(upward.tunnel):
            tunnel.ordinal = upward.ordinal
            await tunnel.hand_over(as_frames(upward.frames))

    async def _on_digest(self, relay: Peer, digest: Digest) -> None:
        for number, silence, reports in digest.unpack():
            if tunnel := self._tunnels.get(relay.id, {}).get(number):
                for report in reports:
                    await tunnel.hand_over([memoryview(report)])
                tunnel.heard_at = now() - silence

    def _on_shut(self, relay: Peer, shut: TunnelShut) -> None:
        if tunnel := self._tunnels.get(relay.id, {}).pop(shut.tunnel, None):
            tunnel.end(shut.reason or "")

    def _on_lost(self, peer: Peer, error: PeerLostError) -> None:
        if peer.role is not NodeRole.RELAY:
            return
        del self._numbers[peer.id]
        tunnels = [each for each in self._tunnels.pop(peer.id, {}).values() if each.is_open]
        if tunnels and self._membership.outcome is None:
            logger.warning("%s; whoever was behind it will dial again", error)
        for tunnel in tunnels:
            tunnel.end(f"{peer} has gone")
