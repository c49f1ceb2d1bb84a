"""A relay's ends of the tunnels. It passes messages on as bytes, so it need not know their types.

A passage lasts no longer than the link up. Only reports wait here, to go up together.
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
from voidps.node.tunnel import as_arrays, as_frames
from voidps.transport import Link
from voidps.wire import VoidMessage


@dataclass(eq=False)
class _TunnelEnd:
    number: int
    link: Link
    reader: asyncio.Task[None] = field(init=False)
    reports: list[bytes] = field(default_factory=list)


class Passages:
    def __init__(
        self, core: NodeCore, tell_master: Callable[[VoidMessage], None], master: Callable[[], Link]
    ) -> None:
        self.fallbacks: tuple[str, ...] = ()
        """The relays above this one, for those who lose it."""
        self._router, self._background = core.router, core.life.background
        self._budget = core.config.buffer_bytes
        self._tell_master, self._link_up = tell_master, master
        self._open: dict[int, _TunnelEnd] = {}
        self._by_peer: dict[str, _TunnelEnd] = {}
        self._numbers = itertools.count(1)
        core.router.route(Admitted, self._on_admitted, [NodeRole.MASTER])
        core.router.route(Downward, self._on_downward, [NodeRole.MASTER])
        core.router.route(TunnelShut, self._on_shut, [NodeRole.MASTER])
        core.router.on_left.append(self._on_left)

    @property
    def has_peers(self) -> bool:
        return bool(self._by_peer)

    def open(self, link: Link, first: list[memoryview]) -> None:
        number = next(self._numbers)
        passage = self._open[number] = _TunnelEnd(number, link)
        self._tell_master(TunnelOpened(number, link.address))
        self._tell_master(Upward(number, 0, as_arrays(first)))
        passage.reader = self._background.spawn(self._read(passage))

    def send_digest(self) -> None:
        rows = [(p.number, p.link.silence, p.reports) for p in self._by_peer.values()]
        if rows:
            self._tell_master(Digest.of(rows))
        for passage in self._by_peer.values():
            passage.reports = []

    def shut_all(self, reason: str | None) -> list[asyncio.Task[None]]:
        """The master is not told. Without a reason, what is queued is delivered first."""
        passages, self._open = self._open.values(), {}
        return [self._background.spawn(_shut(each.link, reason)) for each in passages]

    async def _read(self, passage: _TunnelEnd) -> None:
        """A launcher's link is read here for good, and a node's until it is a peer."""
        try:
            while True:
                await self._pass_up(passage, 0, await passage.link.receive())
        except PeerLostError as error:
            self._lose(passage, error)

    async def _pass_up(self, passage: _TunnelEnd, ordinal: int, frames: list[memoryview]) -> None:
        if passage.number not in self._open:
            return
        if ordinal and len(frames) == 1 and self._router.links.codec.kind_of(frames) is Report:
            passage.reports.append(bytes(frames[0]))
            return
        self._send_reports(passage)
        self._tell_master(Upward(passage.number, ordinal, as_arrays(frames)))
        if (link_up := self._link_up()).queued_bytes > self._budget:
            await link_up.drain(self._budget)

    def _send_reports(self, passage: _TunnelEnd) -> None:
        if passage.reports:
            self._tell_master(Digest.of([(passage.number, 0.0, passage.reports)]))
            passage.reports = []

    def _on_downward(self, _: Peer, downward: Downward) -> None:
        for passage in filter(None, map(self._open.get, downward.tunnels)):
            passage.link.send(as_frames(downward.frames))

    async def _on_admitted(self, _: Peer, admitted: Admitted) -> None:
        links, welcome = self._router.links, replace(admitted.welcome, fallbacks=self.fallbacks)
        await links.detach(admitted.node, "it dialled again")
        if (passage := self._open.get(admitted.tunnel)) is None:
            return
        passage.reader.cancel()
        link = passage.link
        link.trust()
        link.send(links.codec.encode(welcome))
        self._by_peer[admitted.node] = passage
        peer = Peer(admitted.node, admitted.role, welcome.rank, link.address)
        await self._router.attach(peer, link, partial(self._pass_up, passage))

    def _on_shut(self, _: Peer, shut: TunnelShut) -> None:
        if passage := self._open.pop(shut.tunnel, None):
            self._tell_master(shut)  # so that the master may forget the tunnel
            self._background.spawn(_shut(passage.link, shut.reason))

    def _on_left(self, peer: Peer, error: PeerLostError) -> None:
        if passage := self._by_peer.pop(peer.id, None):
            self._lose(passage, error.__cause__ or error)

    def _lose(self, passage: _TunnelEnd, cause: BaseException) -> None:
        if self._open.pop(passage.number, None):
            self._send_reports(passage)
            self._tell_master(TunnelShut(passage.number, str(cause)))


async def _shut(link: Link, reason: str | None) -> None:
    if reason is None:
        await link.close()
    else:
        link.abort(reason)
