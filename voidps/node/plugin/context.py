"""What a driver may use of the node that it runs on."""

import asyncio
from collections.abc import Callable, Collection, Coroutine, Iterable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from voidps.config import VoidConfiguration
from voidps.errors import DriverError, VoidError
from voidps.node.job import LinkedWorker, Phase
from voidps.node.lifecycle import Lifecycle
from voidps.node.membership import Membership
from voidps.node.peers import Identity, NodeRole, Peer
from voidps.node.plugin.clipboard import Clipboard, VoidAggregation
from voidps.node.protocol import CheckpointWanted, Finish
from voidps.node.router import Router
from voidps.node.status import NodeState
from voidps.node.storage.arrays import Storage
from voidps.transport import Transport
from voidps.wire import VoidMessage

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class NodeCore:
    """What all parts of a node build on. It holds none of them, so none can reach another."""

    config: VoidConfiguration
    transport: Transport
    storage: Storage
    clipboard: Clipboard
    identity: Identity
    life: Lifecycle
    router: Router
    membership: Membership
    """It stays empty on all but the master."""


class RequestSteps(Protocol):
    """What a driver's hooks do with a request. `TrainingDriver` says what each means."""

    def pick_everywhere(self, message: Any) -> None: ...

    def contribute(self, message: VoidMessage, kind: type[VoidAggregation], piece: Any) -> None: ...

    def finish(self, message: VoidMessage, reply: Any) -> None: ...

    def add_completion_hook(self, message: VoidMessage, hook: Callable[[Any], object]) -> None: ...


class DriverContext:
    """Void's `attachContext`, in one object. Use it on the node's loop only."""

    def __init__(
        self,
        core: NodeCore,
        tasks: RequestSteps,
        driver_name: str,
        on_timer: Callable[[], Coroutine[Any, Any, None]],
    ) -> None:
        self.configuration, self.transport = core.config, core.transport
        self.storage, self.clipboard = core.storage, core.clipboard
        self.role, self.node_id = core.identity.me.role, core.identity.me.id
        self.shard_count = core.identity.shard_count
        self.tasks = tasks
        self._identity, self._life, self._router = core.identity, core.life, core.router
        self._membership, self._driver_name, self._on_timer = core.membership, driver_name, on_timer
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        core.life.on_failure.append(lambda _: self.call_at(None))

    @property
    def shard_index(self) -> int | None:
        """Which slice this node holds, if any. In a job without shards the master holds slice 0."""
        return self._identity.shard_index

    @property
    def rank(self) -> int | None:
        return self._identity.me.rank

    @property
    def run(self) -> str:
        """The run's id. A worker learns it when it is first welcomed."""
        return self._identity.run

    @property
    def generation(self) -> int:
        """On the master: 1 for a run's first master, and one more for each that has followed."""
        return self._identity.generation

    @property
    def was_checkpointed(self) -> bool:
        """On the master: whether the run has had a checkpoint, even a damaged or lost one."""
        return self._identity.was_checkpointed

    @property
    def peers(self) -> list[Peer]:
        """Those that are linked to this node now."""
        return list(self._router.peers.values())

    @property
    def phase(self) -> Phase:
        """On the master. It changes just before `on_job_event` says so."""
        return self._membership.phase

    @property
    def workers(self) -> list[LinkedWorker]:
        """On the master: the workers and observers that are linked, in the order of joining."""
        linked = (self._membership.by_id.get(id) for id in self._router.peers)
        return [
            LinkedWorker(
                each.peer,
                each.greetings.get(self._driver_name),
                each.is_returning,
                each.state is NodeState.FINISHED,
                each.asked_to_stop,
                each.has_relay,
            )
            for each in linked
            if each and each.peer.role is NodeRole.WORKER
        ]

    def greeting_of(self, peer: Peer) -> Any:
        """On the master: what the peer's driver returned from `greeting`."""
        known = self._membership.by_id.get(peer.id)
        return known.greetings.get(self._driver_name) if known else None

    def is_returning(self, peer: Peer) -> bool:
        """On the master: whether the peer had been in this run before its present link."""
        known = self._membership.by_id.get(peer.id)
        return known is not None and known.is_linked and known.is_returning

    def my_slice(self, size: int) -> slice:
        """This shard's share of `size` columns. The shares differ by at most one."""
        index = self.shard_index
        if index is None:
            raise DriverError(f"a {self.role.value} holds no slice in this job")
        return slice(size * index // self.shard_count, size * (index + 1) // self.shard_count)

    def send(self, to: str | Iterable[str], message: VoidMessage) -> None:
        """Send to one or more peer ids, for `on_message`. Its arrays must never change afterwards.

        It does not wait. What is sent to a peer that is gone is dropped.
        """
        self._router.send([to] if isinstance(to, str) else to, message)

    def queued_bytes(self, peer_id: str) -> int:
        """What has been sent to the peer, and is still held here."""
        channel = self._router.links.channels.get(peer_id)
        return channel.link.queued_bytes if channel else 0

    async def drain(self, peer_id: str, limit: int = 0) -> None:
        """Outside hooks: wait until at most `limit` bytes are queued for the peer."""
        if channel := self._router.links.channels.get(peer_id):
            await channel.link.drain(limit)

    def claim(self, peer_id: str, kinds: Collection[type[VoidMessage]]) -> None:
        """On a relay: take the peer's messages of these types, instead of passing them on."""
        if channel := self._router.links.channels.get(peer_id):
            channel.claimed = kinds

    def hang_up(self, peer_id: str, reason: str) -> None:
        """End the link, so that the peer dials again. What has arrived is still delivered."""
        if channel := self._router.links.channels.get(peer_id):
            channel.link.abort(reason)

    def announce_finished(self, master_id: str, stop: bool) -> None:
        """On a worker: tell the master. It must be said again on each new link."""
        self.send(master_id, Finish(stop))

    def now(self) -> float:
        return self._loop.time()

    def call_at(self, when: float | None) -> None:
        """Have `on_timer` called at `when`, instead of at any time given earlier."""
        if self._timer is not None:
            self._timer.cancel()
        self._timer = None
        if when is not None:
            self._timer = self._loop.call_at(when, self._fire)

    def wake(self) -> None:
        """Have `on_timer` called soon, as well as at any time given. Safe on any thread."""
        self._loop.call_soon_threadsafe(self._fire)

    async def offload(self, function: Callable[..., _Result], *args: Any) -> _Result:
        """Run work of more than about 20 ms on a thread. The hook still counts as running."""
        return await self._life.background.offload(function, *args)

    def exclusive(self) -> AbstractAsyncContextManager[None]:
        """Outside hooks: `async with` this to touch the driver's state as a hook would."""
        return self._router.hook_lock

    async def wait(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        """Outside hooks: wait for `condition()`, which is tried after every hook.

        False if the time ran out. Raises the node's error if it fails or closes first.
        """
        return await self._life.wait(condition, timeout)

    @property
    def failure(self) -> VoidError | None:
        return self._life.failure

    def check(self) -> None:
        """Raise the node's error, if it has failed or been closed."""
        self._life.check()

    def request_checkpoint(self) -> None:
        """On the master: write a checkpoint soon, without waiting for `checkpoint_every`."""
        if self.role is NodeRole.MASTER:
            self.send(self.node_id, CheckpointWanted())

    def declare_started(self) -> None:
        """On the master: the state that was recovered shows that this run's training had begun."""
        self._membership.found_started()

    def _fire(self) -> None:
        self._life.background.spawn(self._on_timer())
