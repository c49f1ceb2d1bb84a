"""What all three roles have: links, drivers, and the turn that lets one hook run at a time.

A message that a node sends to itself is handled before the turn is given up, so a driver sees the
same order of hooks whether its peers are remote or the node itself.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any

from voidps.config import VoidConfiguration
from voidps.errors import DriverError, PeerLostError, ProtocolError, VoidError
from voidps.node.clipboard import Clipboard
from voidps.node.concurrency import Background, Pulse, as_void_error
from voidps.node.driver import TrainingDriver
from voidps.node.job import Phase
from voidps.node.protocol import NODE_MESSAGES
from voidps.node.provider import TrainerProvider
from voidps.node.roles import NodeRole, Peer
from voidps.node.storage import Storage
from voidps.node.switchboard import Switchboard
from voidps.transport import Link, LinkSettings, Transport
from voidps.wire import Frame, MessageCodec, TrainingMessage, VoidMessage

logger = logging.getLogger("voidps")

Handler = Callable[[Peer, Any], Awaitable[None] | None]
HOLDERS = (NodeRole.MASTER, NodeRole.SHARD)


@dataclass(frozen=True)
class _Route:
    handler: Handler
    senders: Collection[NodeRole]
    needs_turn: bool


def link_settings(config: VoidConfiguration) -> LinkSettings:
    return LinkSettings(config.failure_timeout, config.buffer_bytes, config.secret())


class Runtime:
    def __init__(
        self,
        config: VoidConfiguration,
        me: Peer,
        transport: Transport,
        provider: TrainerProvider,
        storage: Storage,
        clipboard: Clipboard,
    ) -> None:
        self.config = config
        self.me = me
        self.transport = transport
        self.provider = provider
        self.storage = storage
        self.clipboard = clipboard
        self.shard_count = max(config.shards, 1)
        self.run = ""
        self.generation = 0
        self.was_checkpointed = False
        self.wants_checkpoint = False
        self.drivers: list[TrainingDriver] = []
        """Those that run here, once they are initialised."""
        self.peers: dict[str, Peer] = {}
        self.greetings: dict[str, dict[str, Any]] = {}
        self.returning: set[str] = set()
        self.finishes: dict[str, bool] = {}
        self.phase = Phase.PREPARING
        self.failure: VoidError | None = None
        self.is_closed = False
        self.on_lost: list[Callable[[Peer, PeerLostError], None]] = []
        self.on_failure: list[Callable[[VoidError], None]] = []
        self.hook_pulse = Pulse()
        self.job_pulse = Pulse()
        """For changes to the job, which are far rarer than hooks."""
        self.turn = _Turn(self)
        self.background = Background(self.fail)
        self.codec = MessageCodec([*NODE_MESSAGES, *provider.message_types])
        self.board = Switchboard(
            self.codec, self.background, config.buffer_bytes, self.deliver, self._lose
        )
        self._routes: dict[type, _Route] = {}
        self._to_self: deque[VoidMessage] = deque()

    @property
    def shard_index(self) -> int | None:
        if self.me.role is NodeRole.MASTER:
            return None if self.config.shards else 0
        return self.me.rank if self.me.role is NodeRole.SHARD else None

    def route(
        self, kind: type, handler: Handler, senders: Collection[NodeRole], *, turn: bool = False
    ) -> None:
        """Have `handler` take `kind` from `senders`; with `turn`, as if it were a hook."""
        self._routes[kind] = _Route(handler, senders, turn)

    def send(self, peer_ids: Iterable[str], message: VoidMessage) -> None:
        peer_ids = list(peer_ids)
        if peer_ids != [self.me.id]:
            self.board.send(peer_ids, message)
        if self.me.id in peer_ids:
            self._to_self.append(message)
            if not self.turn.is_taken:
                self.background.spawn(self._take_a_turn())

    async def deliver(self, peer: Peer, message: VoidMessage) -> None:
        route = self._route_of(peer, message)
        if route.needs_turn:
            async with self.turn:
                await _call(route.handler, peer, message)
        else:
            await _call(route.handler, peer, message)

    async def deliver_own(self) -> None:
        while self._to_self:
            message = self._to_self.popleft()
            await _call(self._route_of(self.me, message).handler, self.me, message)

    async def attach(self, peer: Peer, link: Link) -> None:
        """Start to talk to a peer. Drivers hear of it before they hear from it."""
        async with self.turn:
            self.peers[peer.id] = peer
            self.board.attach(peer, link)
            await self.tell_drivers("peer_joined", peer)
        self.job_pulse.notify()

    async def tell_drivers(self, hook: str, *args: Any) -> None:
        """Run a hook of every driver. The caller has the turn."""
        for driver in self.drivers:
            await self._run_hook(driver, hook, *args)

    async def call(self, driver: TrainingDriver, hook: str, *args: Any) -> None:
        async with self.turn:
            await self._run_hook(driver, hook, *args)

    def fail(self, error: VoidError) -> None:
        """The node cannot go on. All who wait, now or later, get the first such error."""
        if self.failure is None:
            self.failure = error
            if error.__cause__ is not None and not isinstance(error.__cause__, VoidError | OSError):
                logger.error("%s", error, exc_info=error.__cause__)
            for listener in self.on_failure:
                listener(error)
            self.hook_pulse.notify()
            self.job_pulse.notify()

    async def close(self) -> None:
        self.is_closed = True
        self.on_lost.clear()
        self.fail(VoidError("this node has been closed"))
        self.job_pulse.notify()
        try:
            await self.background.close()
        finally:
            await self.transport.close()

    def check(self) -> None:
        if self.failure is not None:
            raise type(self.failure)(str(self.failure)) from self.failure.__cause__

    async def wait(
        self,
        condition: Callable[[], object],
        timeout: float | None = None,
        pulse: Pulse | None = None,
    ) -> bool:
        if condition():
            return True
        await (pulse or self.hook_pulse).until(lambda: condition() or self.failure, timeout)
        if condition():
            return True
        self.check()
        return False

    def _route_of(self, peer: Peer, message: VoidMessage) -> _Route:
        kind = TrainingMessage if isinstance(message, TrainingMessage | Frame) else type(message)
        route = self._routes.get(kind)
        if route is None and kind not in NODE_MESSAGES and kind is not TrainingMessage:
            route = self._routes[kind] = _Route(self._to_driver, tuple(NodeRole), True)
        if route is None or peer.role not in route.senders:
            name, sender = type(message).__name__, peer.role.value
            raise ProtocolError(f"this {self.me.role.value} takes no {name} from a {sender}")
        return route

    async def _to_driver(self, peer: Peer, message: VoidMessage) -> None:
        driver = self.provider.get_trainer(message)
        if driver not in self.drivers:
            raise ProtocolError(f"{type(driver).__name__} does not run on this node")
        await self._run_hook(driver, "on_message", peer, message)

    async def _run_hook(self, driver: TrainingDriver, hook: str, *args: Any) -> None:
        try:
            await getattr(driver, hook)(*args)
        except Exception as error:
            if isinstance(error, ProtocolError) and hook == "on_message":
                raise
            self.fail(as_void_error(error, DriverError, f"{type(driver).__name__}.{hook}"))

    async def _take_a_turn(self) -> None:
        async with self.turn:
            pass

    async def _lose(self, peer: Peer, error: PeerLostError) -> None:
        async with self.turn:
            del self.peers[peer.id]
            self.finishes.pop(peer.id, None)
            for listener in self.on_lost:
                listener(peer, error)
            await self.tell_drivers("peer_left", peer)
            self.greetings.pop(peer.id, None)
        self.job_pulse.notify()


class _Turn:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._lock = asyncio.Lock()

    @property
    def is_taken(self) -> bool:
        return self._lock.locked()

    async def __aenter__(self) -> None:
        await self._lock.acquire()

    async def __aexit__(self, *_: object) -> None:
        try:
            await self._runtime.deliver_own()
        finally:
            self._lock.release()
            self._runtime.hook_pulse.notify()


async def _call(handler: Handler, peer: Peer, message: VoidMessage) -> None:
    if (pending := handler(peer, message)) is not None:
        await pending
