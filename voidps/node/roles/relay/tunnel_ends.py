"""A relay's ends of the tunnels. It passes messages on as bytes, so it need not know their types.

A tunnel lasts no longer than the link up. Only reports wait here, to go up together.
"""

import asyncio
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

from voidps.errors import PeerLostError
from voidps.node.peers import NodeRole, Peer
from voidps.node.plugin.context import NodeCore
from voidps.node.protocol import (
    Admitted,
    Digest,
    Downward,
    Report,
    TunnelOpened,
    TunnelShut,
    Upward,
)
from voidps.node.roles.way_up import WayUp
from voidps.node.tunnel import as_arrays, as_frames
from voidps.transport import Link
from voidps.wire import VoidMessage


@dataclass(eq=False)
class _TunnelEnd:
    number: int
    link: Link
    reader: asyncio.Task[None] = field(init=False)
    reports: list[bytes] = field(default_factory=list)


class TunnelEnds:
    def __init__(
        self,
        core: NodeCore,
        tell_master: Callable[[VoidMessage], None],
        link_up: Callable[[], Link],
        way_up: WayUp,
    ) -> None:
        self._way_up = way_up
        self._router, self._background = core.router, core.life.background
        self._budget = core.config.buffer_bytes
        self._tell_master, self._link_up = tell_master, link_up
        self._open: dict[int, _TunnelEnd] = {}
        self._by_peer: dict[str, _TunnelEnd] = {}
        self._numbers = itertools.count(1)
        core.router.route(Admitted, self._on_admitted, [NodeRole.MASTER])
        core.router.route(Downward, self._on_downward, [NodeRole.MASTER])
        core.router.route(TunnelShut, self._on_shut, [NodeRole.MASTER])
        core.router.after_lost.append(self._after_lost)

    @property
    def has_peers(self) -> bool:
        return bool(self._by_peer)

    def open(self, link: Link, first: list[memoryview]) -> None:
        number = next(self._numbers)
        end = self._open[number] = _TunnelEnd(number, link)
        self._tell_master(TunnelOpened(number, link.address))
        self._tell_master(Upward(number, 0, as_arrays(first)))
        end.reader = self._background.spawn(self._read(end))

    def send_digest(self) -> None:
        rows = [(end.number, end.link.silence, end.reports) for end in self._by_peer.values()]
        if rows:
            self._tell_master(Digest.of(rows))
        for end in self._by_peer.values():
            end.reports = []

    def shut_all(self, reason: str | None) -> list[asyncio.Task[None]]:
        """The master is not told. Without a reason, what is queued is delivered first."""
        ends, self._open = self._open.values(), {}
        return [self._background.spawn(_shut(each.link, reason)) for each in ends]

    async def _read(self, end: _TunnelEnd) -> None:
        """A launcher's link is read here for good, and a node's until it is a peer."""
        try:
            while True:
                await self._pass_up(end, 0, await end.link.receive())
        except PeerLostError as error:
            self._lose(end, error)

    async def _pass_up(self, end: _TunnelEnd, ordinal: int, frames: list[memoryview]) -> None:
        if end.number not in self._open:
            return
        if ordinal and len(frames) == 1 and self._router.links.codec.kind_of(frames) is Report:
            end.reports.append(bytes(frames[0]))
            return
        self._send_reports(end)
        self._tell_master(Upward(end.number, ordinal, as_arrays(frames)))
        if (link_up := self._link_up()).queued_bytes > self._budget:
            await link_up.drain(self._budget)

    def _send_reports(self, end: _TunnelEnd) -> None:
        if end.reports:
            self._tell_master(Digest.of([(end.number, 0.0, end.reports)]))
            end.reports = []

    def _on_downward(self, _: Peer, downward: Downward) -> None:
        for end in filter(None, map(self._open.get, downward.tunnels)):
            end.link.send(as_frames(downward.frames))

    async def _on_admitted(self, _: Peer, admitted: Admitted) -> None:
        links, way_up = self._router.links, self._way_up
        welcome = replace(admitted.welcome, fallbacks=way_up.relays, lineage=way_up.lineage)
        await links.detach(admitted.node, "it dialled again")
        if (end := self._open.get(admitted.tunnel)) is None:
            return
        end.reader.cancel()
        link = end.link
        link.trust()
        link.send(links.codec.encode(welcome))
        self._by_peer[admitted.node] = end
        peer = Peer(admitted.node, admitted.role, welcome.rank, link.address)
        await self._router.attach(peer, link, partial(self._pass_up, end))

    def _on_shut(self, _: Peer, shut: TunnelShut) -> None:
        if end := self._open.pop(shut.tunnel, None):
            self._tell_master(shut)  # so that the master may forget the tunnel
            self._background.spawn(_shut(end.link, shut.reason))

    def _after_lost(self, peer: Peer, error: PeerLostError) -> None:
        if end := self._by_peer.pop(peer.id, None):
            self._lose(end, error.__cause__ or error)

    def _lose(self, end: _TunnelEnd, cause: BaseException) -> None:
        if self._open.pop(end.number, None):
            self._send_reports(end)
            self._tell_master(TunnelShut(end.number, str(cause)))


async def _shut(link: Link, reason: str | None) -> None:
    if reason is None:
        await link.close()
    else:
        link.abort(reason)
