"""The relay's role. It listens, and joins the job as a worker does."""

import asyncio
from typing import Any

from voidps.config import Address
from voidps.errors import ConfigurationError, PeerLostError
from voidps.node.peers import Peer
from voidps.node.plugin.context import NodeCore
from voidps.node.plugin.hooks import Drivers
from voidps.node.protocol import JobEnded, Knock, Welcome
from voidps.node.roles import handshake
from voidps.node.roles.joining import JoiningRole
from voidps.node.roles.relay.tunnel_ends import TunnelEnds
from voidps.node.status import Summary
from voidps.transport import Link


class RelayRole(JoiningRole):
    def __init__(self, core: NodeCore, drivers: Drivers) -> None:
        super().__init__(core, drivers, is_observer=False, relay=core.config.parent)
        self._greeter = handshake.Greeter(core, drivers.provider)
        self._tunnels = TunnelEnds(core, self.tell_master, self._link_up, self.way_up)
        self.summary: Summary | None = None

    async def start(self) -> None:
        config = self.config
        if config.shards:
            raise config.error_at("shards", cause="rule out relays, as workers dial each shard")
        if config.relay is None:
            cause = "is needed: it is where a relay listens, as in --set relay=10.1.0.1:7071"
            raise config.error_at("relay", cause=cause)
        if config.relay in (config.parent, config.master) and Address.parse(config.relay).port:
            raise config.error_at("relay", cause="is the address of this relay's own parent")
        self.address = str(await self._greeter.listen(Address.parse(config.relay), "relay"))
        await self.start_drivers()
        self.life.background.spawn(self._accept())
        self.dialling = self.life.background.spawn(self.join(config.connect_timeout))

    async def welcomed(self, master: Peer, welcome: Welcome) -> None:
        """Those who wait at the door notice by themselves."""

    async def reach(self, shard: int) -> Peer:
        raise ConfigurationError("a relay makes no requests; a worker does")

    async def each_second(self) -> None:
        self._tunnels.send_digest()
        await super().each_second()

    @property
    def needs_master(self) -> bool:
        return self.ending is None and super().needs_master

    async def finish(self, stop: bool) -> dict[str, Any]:
        await self.life.wait(lambda: self.ending and not self._tunnels.has_peers)
        await self.leave()
        return {"outcome": self.ending.outcome.value if self.ending else None}

    async def interrupt(self) -> None:
        raise ConfigurationError("only the master or a shard can interrupt a job")

    async def leave(self) -> None:
        reason = None if self.ending else "this relay is leaving"
        await asyncio.gather(*self._tunnels.shut_all(reason))
        await super().leave()

    def on_ended(self, _: Peer, ended: JobEnded) -> None:
        """Even a failed job's last words have to reach those behind this relay."""
        self.ending = ended
        reason = ended.fault.text if ended.fault else None
        self.summary = Summary(outcome=ended.outcome, reason=reason)

    def on_master_lost(self, master: Peer, error: PeerLostError) -> None:
        self._tunnels.shut_all(None if self.ending else f"this relay has {error}")
        super().on_master_lost(master, error)

    def _link_up(self) -> Link:
        assert self.master is not None
        return self.router.links.channels[self.master.id].link

    async def _accept(self) -> None:
        while True:
            self.life.background.spawn(self._greet(await self.core.transport.accept()))

    async def _greet(self, link: Link) -> None:
        """While there is no link up, a node waits here for a while, and then tries the parent."""
        codec, config = self.router.links.codec, self.config
        try:
            async with asyncio.timeout(config.connect_timeout):
                first = await link.receive()
        except (PeerLostError, TimeoutError):
            link.abort("no handshake")
            return
        if not await self.life.wait(lambda: self.master, config.failure_timeout):
            link.abort("this relay has no link to the master")
        elif codec.kind_of(first) is Knock:
            link.send(codec.encode(Knock(self.way_up.lineage)))
            await link.close()
        else:
            self._tunnels.open(link, first)
