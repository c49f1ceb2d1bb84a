"""A request's way through the shards.

The shard that takes a request *leads* its task: it has every shard pick it, combines their pieces,
sends the total back, and answers once all are done. Each shard, the leader too, also does its own
*part*. Links keep order, so a part always sees Pick, then Totals, then perhaps Cancel.
Everything here runs with the hook lock.
"""

import logging
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from voidps.errors import DriverError, PeerLostError, VoidError
from voidps.node.concurrency import now
from voidps.node.peers import NodeRole, Peer
from voidps.node.plugin.clipboard import TaskKey, VoidAggregation, expiry, key_of
from voidps.node.plugin.context import NodeCore
from voidps.node.plugin.driver import TrainingDriver
from voidps.node.plugin.hooks import Drivers
from voidps.node.protocol import Cancel, Done, Fault, Pick, Piece, Reply, Stalled, Total
from voidps.node.requests.completion import Completion, Request
from voidps.node.router import HOLDERS
from voidps.wire import Frame, TrainingMessage, VoidMessage

logger = logging.getLogger("voidps")

STALL_TIMEOUTS = 3
"""A task expires this many `failure_timeout`s after a hook left it unfinished."""


@dataclass(eq=False)
class _ShardPart:
    leader: str
    driver: TrainingDriver
    pending: VoidAggregation | None = None
    hooks: list[Callable[[Any], object]] = field(default_factory=list)


class Tasks:
    def __init__(self, core: NodeCore, drivers: Drivers) -> None:
        self.trained = 0
        """Tasks that this shard has led to their end."""
        self._storage, self._clipboard = core.storage, core.clipboard
        self._identity, self._router, self._drivers = core.identity, core.router, drivers
        self._patience = STALL_TIMEOUTS * core.config.failure_timeout
        self._led: dict[TaskKey, Completion] = {}
        self._parts: dict[TaskKey, _ShardPart] = {}
        self._starting: Completion | None = None
        self._held: deque[Request] = deque()
        self._ready: deque[Request] = deque()
        self._is_paused = False
        if core.identity.me.role is NodeRole.SHARD or core.identity.shard_index is not None:
            core.router.route(TrainingMessage, self._on_request, tuple(NodeRole), as_hook=True)
            for kind, handler in (
                (_Advance, self._on_advance),
                (Pick, self._on_pick),
                (Piece, self._on_piece),
                (Total, self._on_total),
                (Done, self._on_done),
                (Stalled, self._on_stalled),
                (Cancel, self._on_cancel),
            ):
                core.router.route(kind, handler, HOLDERS, as_hook=True)
            core.router.on_lost.append(self._on_lost)

    # For checkpoints

    @property
    def is_idle(self) -> bool:
        return not self._led and not self._ready

    def pause(self) -> None:
        """Hold new requests back. The clients' budgets bound them."""
        self._is_paused = True

    def proceed(self) -> None:
        self._is_paused = False
        while self._held:
            self._schedule(self._held.popleft())

    # For drivers

    def pick_everywhere(self, message: TrainingMessage | Frame) -> None:
        task = self._task(message) or self._starting
        if task is None:
            raise DriverError("pick_everywhere belongs in start_training")
        if key_of(message) != key_of(task.message):
            message = replace(message, **_ids(task.message))
        task.expected = set(range(self._identity.shard_count))
        task.stalled.clear()
        self._parts.pop(key_of(message), None)
        self._router.send(self._shard_ids(), Pick(message))

    def contribute(self, message: VoidMessage, kind: type[VoidAggregation], piece: Any) -> None:
        if part := self._part(message):
            if part.pending is None:
                part.pending = kind(message, self._identity.shard_count)
            self._router.send([part.leader], Piece(self._detach(piece), **_ids(message)))

    def finish(self, message: VoidMessage, reply: Any) -> None:
        if part := self._part(message):
            self._router.send([part.leader], Done(self._detach(reply), **_ids(message)))
            del self._parts[key_of(message)]
            _run_completion_hooks(part.hooks, reply)

    def add_completion_hook(self, message: VoidMessage, hook: Callable[[Any], object]) -> None:
        if holder := self._task(message) or self._part(message):
            holder.hooks.append(hook)

    # Leading

    async def _on_request(self, peer: Peer, message: TrainingMessage | Frame) -> None:
        request = Request(peer.id, message, self._is_split(message))
        if self._is_paused:
            self._held.append(request)
        else:
            await self._start_next(request)

    def _is_split(self, message: VoidMessage) -> bool:
        if not isinstance(message, Frame):
            return False
        kinds = {type(member): member for member in message.messages}
        drivers = {self._drivers.provider.get_trainer(member) for member in kinds.values()}
        return len(drivers) != 1 or not drivers.pop().takes_frames

    def _schedule(self, request: Request) -> None:
        self._ready.append(request)
        self._router.send([self._identity.me.id], _Advance())

    async def _on_advance(self, _: Peer, __: "_Advance") -> None:
        await self._start_next(self._ready.popleft())

    async def _start_next(self, request: Request) -> None:
        if not request.waiting:
            self._answer(request, None)
            return
        message = request.waiting.popleft()
        driver = self._drivers.provider.get_trainer(message)
        task = Completion(message, request, driver, {self._shard})
        self._starting = self._led.setdefault(key_of(message), task)
        part = self._parts[key_of(message)] = _ShardPart(self._identity.me.id, driver)
        await self._run(part, "start_training", message, message)
        self._starting = None

    def _on_piece(self, peer: Peer, piece: Piece) -> None:
        task, shard = self._task(piece), peer.rank or 0
        if task is None:
            return
        task.stalled.discard(shard)
        task.early_pieces.setdefault(shard, piece.piece)
        for done in task.replies:
            self._stall(task, done)
        own = self._parts.get(key_of(piece))
        if own is None or own.pending is None:
            return
        aggregation = self._clipboard.pin(own.pending)
        try:
            while task.early_pieces:
                aggregation.add(*task.early_pieces.popitem())
            if aggregation.is_ready:
                self._clipboard.unpin(*key_of(piece))
                self._router.send(self._shard_ids(), Total(aggregation.result, **_ids(piece)))
        except Exception as error:
            self._abandon(task, self._blame(type(aggregation).__name__, error))

    def _on_done(self, peer: Peer, done: Done) -> None:
        task, shard = self._task(done), peer.rank or 0
        if task is None:
            return
        if done.fault is not None:
            self._abandon(task, done.fault.error())
            return
        task.replies.setdefault(shard, done.reply)
        task.stalled.discard(shard)
        if task.expected <= task.replies.keys():
            self._complete(task)
        elif task.early_pieces or self._clipboard.get(*key_of(done)):
            # Others wait for a piece that a shard which is done will never give.
            self._stall(task, shard)

    def _complete(self, task: Completion) -> None:
        try:
            replies = [task.replies[shard] for shard in sorted(task.replies)]
            reply = task.driver.join_replies(task.message, replies)
        except Exception as error:
            self._abandon(task, self._blame(f"{type(task.driver).__name__}.join_replies", error))
            return
        self._led.pop(key_of(task.message), None)
        self.trained += task.trains
        _run_completion_hooks(task.hooks, reply)
        task.request.replies.append(reply)
        if task.request.waiting:
            self._schedule(task.request)
        else:
            self._answer(task.request, None)

    def _on_stalled(self, peer: Peer, stalled: Stalled) -> None:
        if task := self._task(stalled):
            self._stall(task, peer.rank or 0)

    def _stall(self, task: Completion, shard: int) -> None:
        task.stalled.add(shard)
        task.deadline = now() + self._patience

    async def expire(self) -> None:
        async with self._router.hook_lock:
            for task in list(self._led.values()):
                if task.stalled and task.deadline <= now():
                    hint = "whose driver neither contributed nor called finish_training"
                    overdue = expiry(task.message, task.stalled)
                    self._abandon(task, DriverError(f"{overdue}, {hint}"))
            for aggregation, error in self._clipboard.expire(now()):
                logger.warning("%s", error)
                if led := self._task(aggregation.message):
                    self._abandon(led, error)

    def _abandon(self, task: Completion, error: VoidError) -> None:
        self._led.pop(key_of(task.message), None)
        self._clipboard.unpin(*key_of(task.message))
        self._router.send(self._shard_ids(), Cancel(**_ids(task.message)))
        self._answer(task.request, error)

    def _answer(self, request: Request, error: VoidError | None) -> None:
        ids = _ids(request.message)
        if error is None:
            try:
                self._router.send([request.client], Reply(request.answer, **ids))
                return
            except VoidError as unsendable:
                error = DriverError(f"the reply cannot be sent: {unsendable}")
        self._router.send([request.client], Reply(None, Fault.of(error), **ids))

    def _on_lost(self, peer: Peer, error: PeerLostError) -> None:
        if peer.role is NodeRole.SHARD:
            for task in list(self._led.values()):
                self._abandon(task, error)

    # Doing one's part

    async def _on_pick(self, peer: Peer, pick: Pick) -> None:
        driver = self._drivers.provider.get_trainer(pick.message)
        part = self._parts[key_of(pick.message)] = _ShardPart(peer.id, driver)
        await self._run(part, "pick_training", pick.message, pick.message)

    async def _on_total(self, _: Peer, total: Total) -> None:
        part = self._parts.get(key_of(total))
        if part is not None and part.pending is not None:
            aggregation, part.pending = part.pending, None
            aggregation.arrived |= aggregation.expected
            aggregation.result = total.result
            await self._run(part, "aggregation_finished", aggregation, total)

    def _on_cancel(self, _: Peer, cancel: Cancel) -> None:
        self._parts.pop(key_of(cancel), None)

    async def _run(self, part: _ShardPart, hook: str, argument: Any, about: VoidMessage) -> None:
        name = type(part.driver).__name__
        try:
            if part.driver not in self._drivers.running:
                raise DriverError(f"{name} does not run on shard {self._shard}")
            await getattr(part.driver, hook)(argument)
        except Exception as error:
            self._parts.pop(key_of(about), None)
            fault = Fault.of(self._blame(f"{name}.{hook}", error))
            self._router.send([part.leader], Done(None, fault, **_ids(about)))
            return
        if self._parts.get(key_of(about)) is part and part.pending is None:
            self._router.send([part.leader], Stalled(**_ids(about)))

    def _blame(self, culprit: str, error: Exception) -> DriverError:
        if isinstance(error, DriverError):
            return error
        text = f"{culprit} on shard {self._shard} raised {type(error).__name__}: {error}"
        logger.error("%s", text, exc_info=error)
        return DriverError(text)

    @property
    def _shard(self) -> int:
        return self._identity.shard_index or 0

    def _shard_ids(self) -> list[str]:
        return [*self._router.shards(), self._identity.me.id]

    def _task(self, message: VoidMessage) -> Completion | None:
        return self._led.get(key_of(message))

    def _part(self, message: VoidMessage) -> _ShardPart | None:
        """None if the task has failed meanwhile, on some other shard."""
        if not message.originator_id:
            raise DriverError(f"this {type(message).__name__} is not the one that was requested")
        return self._parts.get(key_of(message))

    def _detach(self, value: Any) -> Any:
        """Arrays are sent later and without a copy, so those of the live tables must be copied."""
        if isinstance(value, np.ndarray):
            return value.copy() if self._storage.overlaps(value) else value
        if type(value) in (list, tuple):
            return type(value)(map(self._detach, value))
        if type(value) is dict:
            return {key: self._detach(item) for key, item in value.items()}
        return value


@dataclass(frozen=True)
class _Advance(VoidMessage):
    """A note from the node to itself: start the next task, after what is queued already."""


def _ids(message: VoidMessage) -> dict[str, Any]:
    return {"originator_id": message.originator_id, "task_id": message.task_id}


def _run_completion_hooks(hooks: list[Callable[[Any], object]], reply: Any) -> None:
    for hook in hooks:
        try:
            hook(reply)
        except Exception:
            logger.exception("a completion hook failed; its request stands")
