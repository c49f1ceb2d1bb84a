"""The asking side of a request: admission within the budget, the choice of shard, the answer."""

import asyncio
import itertools
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any

from voidps.errors import ConfigurationError, PeerLostError, ProtocolError, VoidError
from voidps.node.peers import NodeRole, Peer
from voidps.node.plugin.context import NodeCore
from voidps.node.plugin.provider import TrainerProvider
from voidps.node.protocol import MessageRefused, Reply
from voidps.node.router import HOLDERS
from voidps.wire import Frame, TrainingMessage, message_bytes

logger = logging.getLogger("voidps")

MAX_REQUESTS_IN_FLIGHT = 1024


@dataclass(eq=False)
class _Asked:
    answer: asyncio.Future[Any]
    shard: Peer
    ordinal: int
    size: int
    since: float


class Requests:
    def __init__(
        self, core: NodeCore, provider: TrainerProvider, reach: Callable[[int], Awaitable[Peer]]
    ) -> None:
        """`reach(index)` gives the node that holds a slice, once there is a link to it."""
        self.answered = 0
        self._config, self._identity, self._life = core.config, core.identity, core.life
        self._router, self._provider, self._reach = core.router, provider, reach
        self._asked: dict[int, _Asked] = {}
        self._bytes = 0
        self._admission = asyncio.Lock()
        self._rotation = itertools.count()
        self._next_task = 1
        self._router.route(Reply, self._on_reply, HOLDERS)
        self._router.route(MessageRefused, self._on_refused, tuple(NodeRole))
        self._router.on_lost.append(self._on_lost)
        self._life.on_failure.append(self._fail_all)

    async def ask(self, message: TrainingMessage | Frame) -> Any:
        members = self._members(message)
        size = message_bytes(message)
        async with self._admission:
            await self._life.wait(lambda: self._has_room(size))
            self._life.check()
            index = next(self._rotation) + (self._identity.me.rank or 0)
            shard = await self._reach(index % self._identity.shard_count)
            task, self._next_task = self._next_task, self._next_task + 1 + members
            self._router.send(
                [shard.id], replace(message, originator_id=self._identity.me.id, task_id=task)
            )
            channel, loop = self._router.links.channels.get(shard.id), asyncio.get_running_loop()
            asked = self._asked[task] = _Asked(
                loop.create_future(), shard, channel.sent if channel else 0, size, loop.time()
            )
            self._bytes += size
        return await asked.answer

    async def wait_until_answered(self) -> None:
        await self._life.until(lambda: not self._asked)

    def warn_of_slow_shards(self, now: float) -> None:
        oldest = next(iter(self._asked.values()), None)
        if oldest is not None and now - oldest.since > self._config.failure_timeout:
            logger.warning("still waiting for %s to answer a request", oldest.shard)
            oldest.since = now

    def _members(self, message: object) -> int:
        members = message.messages if isinstance(message, Frame) else [message]
        for member in {type(member): member for member in members}.values():
            if not isinstance(member, TrainingMessage):
                raise ConfigurationError(
                    f"a request is a TrainingMessage or a Frame, not a {type(member).__name__}"
                )
            self._provider.get_trainer(member)
        return len(members) if isinstance(message, Frame) else 0

    def _has_room(self, size: int) -> bool:
        fits = self._bytes + size <= self._config.buffer_bytes
        return not self._asked or (fits and len(self._asked) < MAX_REQUESTS_IN_FLIGHT)

    def _settle(self, task: int, value: Any, error: VoidError | None) -> None:
        if (asked := self._asked.pop(task, None)) is None:
            return
        self._bytes -= asked.size
        if asked.answer.done():
            return
        if error is None:
            self.answered += 1
            asked.answer.set_result(value)
        else:
            asked.answer.set_exception(type(error)(str(error)))

    def _on_reply(self, _: Peer, reply: Reply) -> None:
        self._settle(reply.task_id, reply.value, reply.fault.error() if reply.fault else None)

    def _on_refused(self, peer: Peer, refused: MessageRefused) -> None:
        error = ProtocolError(f"{peer} {refused.reason}")
        for task, asked in self._asked.items():
            if (asked.shard.id, asked.ordinal) == (peer.id, refused.ordinal):
                self._settle(task, None, error)
                return
        logger.warning("%s", error)

    def _on_lost(self, peer: Peer, error: PeerLostError) -> None:
        for task, asked in list(self._asked.items()):
            if asked.shard.id == peer.id:
                self._settle(task, None, error)

    def _fail_all(self, error: VoidError) -> None:
        for task in list(self._asked):
            self._settle(task, None, error)
