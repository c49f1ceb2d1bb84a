"""Which part of the node takes which message, and the lock that lets one hook run at a time.

A message that a node sends to itself is handled before the lock is released, so a driver sees the
same order of hooks whether its peers are remote or the node itself.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Iterable
from typing import Any, NamedTuple, Protocol

from voidps.errors import PeerLostError, ProtocolError
from voidps.node.lifecycle import Lifecycle
from voidps.node.links import Links, PassOn
from voidps.node.peers import Identity, NodeRole, Peer
from voidps.node.protocol import NODE_MESSAGES
from voidps.transport import Link
from voidps.wire import Frame, MessageCodec, TrainingMessage, VoidMessage

Handler = Callable[[Peer, Any], Awaitable[None] | None]
HOLDERS = (NodeRole.MASTER, NodeRole.SHARD)
JOINERS = (NodeRole.WORKER, NodeRole.SHARD, NodeRole.RELAY)
_REQUESTS = (TrainingMessage, Frame)


class Hooks(Protocol):
    async def tell(self, hook: str, *args: Any) -> None: ...

    async def on_message(self, peer: Peer, message: VoidMessage) -> None: ...


class _Route(NamedTuple):
    handler: Handler
    senders: Collection[NodeRole]
    is_hook: bool


class Router:
    def __init__(
        self, identity: Identity, life: Lifecycle, hooks: Hooks, kinds: Iterable[type], budget: int
    ) -> None:
        self.peers: dict[str, Peer] = {}
        """Those of whom the drivers have heard."""
        self.on_lost: list[Callable[[Peer, PeerLostError], None]] = []
        self.after_lost: list[Callable[[Peer, PeerLostError], None]] = []
        """`on_lost` is told before the drivers, and these after them."""
        codec = MessageCodec([*NODE_MESSAGES, *kinds])
        self.links = Links(codec, life.background, budget, self.deliver, self._lose)
        self.hook_lock = _HookLock(self._deliver_own, life)
        self._identity, self._life, self._hooks = identity, life, hooks
        self._routes: dict[type, _Route] = {}
        self._to_self: deque[VoidMessage] = deque()

    def route(
        self, kind: type, handler: Handler, senders: Collection[NodeRole], *, as_hook: bool = False
    ) -> None:
        self._routes[kind] = _Route(handler, senders, as_hook)

    def shards(self) -> list[str]:
        return [peer.id for peer in self.peers.values() if peer.role is NodeRole.SHARD]

    def send(self, peer_ids: Iterable[str], message: VoidMessage) -> None:
        peer_ids, me = list(peer_ids), self._identity.me.id
        if peer_ids != [me]:
            self.links.send(peer_ids, message)
        if me in peer_ids:
            self._to_self.append(message)
            if not self.hook_lock.locked():
                self._life.background.spawn(self._pass_through_lock())

    async def deliver(self, peer: Peer, message: VoidMessage) -> None:
        handler, _, is_hook = self._route_of(peer, message)
        if is_hook:
            async with self.hook_lock:
                if (pending := handler(peer, message)) is not None:
                    await pending
        else:
            if (pending := handler(peer, message)) is not None:
                await pending
            self._life.wake()

    async def attach(self, peer: Peer, link: Link, pass_on: PassOn | None = None) -> None:
        """Start to talk to a peer. Drivers hear of it before they hear from it."""
        async with self.hook_lock:
            self.peers[peer.id] = peer
            self.links.attach(peer, link, pass_on)
            await self._hooks.tell("peer_joined", peer)

    async def _lose(self, peer: Peer, error: PeerLostError) -> None:
        async with self.hook_lock:
            del self.peers[peer.id]
            for listener in () if self._life.is_closed else self.on_lost:
                listener(peer, error)
            await self._hooks.tell("peer_left", peer)
            for listener in self.after_lost:
                listener(peer, error)

    async def _deliver_own(self) -> None:
        while self._to_self:
            me, message = self._identity.me, self._to_self.popleft()
            if (pending := self._route_of(me, message).handler(me, message)) is not None:
                await pending

    async def _pass_through_lock(self) -> None:
        async with self.hook_lock:
            pass

    def _route_of(self, peer: Peer, message: VoidMessage) -> _Route:
        kind = TrainingMessage if isinstance(message, _REQUESTS) else type(message)
        route = self._routes.get(kind)
        if route is None and kind not in NODE_MESSAGES and kind is not TrainingMessage:
            route = self._routes[kind] = _Route(self._hooks.on_message, tuple(NodeRole), True)
        if route is None or peer.role not in route.senders:
            name, role = type(message).__name__, self._identity.me.role
            raise ProtocolError(f"this {role.value} takes no {name} from a {peer.role.value}")
        return route


class _HookLock(asyncio.Lock):
    def __init__(self, before_release: Callable[[], Awaitable[None]], life: Lifecycle) -> None:
        super().__init__()
        self._before_release, self._life = before_release, life

    async def __aexit__(self, *_: object) -> None:
        try:
            await self._before_release()
        finally:
            self.release()
            self._life.wake()
