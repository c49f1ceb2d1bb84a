"""What a driver may use of the node that it runs on."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any, TypeVar

from voidps.errors import DriverError, VoidError
from voidps.node.job import LinkedWorker, Phase
from voidps.node.protocol import Finish
from voidps.node.roles import NodeRole, Peer
from voidps.wire import VoidMessage

if TYPE_CHECKING:
    from voidps.node.driver import TrainingDriver
    from voidps.node.runtime import Runtime
    from voidps.node.tasks import Tasks

_Result = TypeVar("_Result")


class DriverContext:
    """Void's `attachContext`, in one object. Use it on the node's loop only."""

    def __init__(self, runtime: "Runtime", driver: "TrainingDriver", tasks: "Tasks") -> None:
        self.configuration = runtime.config
        self.transport = runtime.transport
        self.storage = runtime.storage
        self.clipboard = runtime.clipboard
        self.role = runtime.me.role
        self.node_id = runtime.me.id
        self.shard_count = runtime.shard_count
        self.tasks = tasks
        self._runtime = runtime
        self._driver = driver
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None

    @property
    def shard_index(self) -> int | None:
        """Which slice this node holds, if any. In a job without shards the master holds slice 0."""
        return self._runtime.shard_index

    @property
    def rank(self) -> int | None:
        return self._runtime.me.rank

    @property
    def generation(self) -> int:
        """On the master: 1 for a run's first master, and one more for each that has followed."""
        return self._runtime.generation

    @property
    def was_checkpointed(self) -> bool:
        """On the master: whether an earlier master wrote a checkpoint, be it sound or not."""
        return self._runtime.was_checkpointed

    @property
    def peers(self) -> list[Peer]:
        """Those that are linked to this node now."""
        return list(self._runtime.peers.values())

    @property
    def phase(self) -> Phase:
        """On the master. It changes just before `on_job_event` says so."""
        return self._runtime.phase

    @property
    def workers(self) -> list[LinkedWorker]:
        """On the master: the workers and observers that are linked, in the order of joining."""
        finishes = self._runtime.finishes
        return [
            LinkedWorker(
                peer,
                self.greeting_of(peer),
                self.is_returning(peer),
                peer.id in finishes,
                finishes.get(peer.id, False),
            )
            for peer in self.peers
            if peer.role is NodeRole.WORKER
        ]

    def greeting_of(self, peer: Peer) -> Any:
        """On the master: what the peer's driver returned from `greeting`."""
        return self._runtime.greetings.get(peer.id, {}).get(type(self._driver).__name__)

    def is_returning(self, peer: Peer) -> bool:
        """On the master: whether the peer had been in this run before its present link."""
        return peer.id in self._runtime.returning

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
        self._runtime.send([to] if isinstance(to, str) else to, message)

    def queued_bytes(self, peer_id: str) -> int:
        """What has been sent to the peer, and is still held here."""
        channel = self._runtime.board.channels.get(peer_id)
        return channel.link.queued_bytes if channel else 0

    async def drain(self, peer_id: str, limit: int = 0) -> None:
        """Outside hooks: wait until at most `limit` bytes are queued for the peer."""
        if channel := self._runtime.board.channels.get(peer_id):
            await channel.link.drain(limit)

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
        return await self._runtime.background.offload(function, *args)

    def exclusive(self) -> AbstractAsyncContextManager[None]:
        """Outside hooks: `async with` this to touch the driver's state as a hook would."""
        return self._runtime.turn

    async def wait(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        """Outside hooks: wait for `condition()`, which is tried after every hook.

        False if the time ran out. Raises the node's error if it fails or closes first.
        """
        return await self._runtime.wait(condition, timeout)

    @property
    def failure(self) -> VoidError | None:
        return self._runtime.failure

    def check(self) -> None:
        """Raise the node's error, if it has failed or been closed."""
        self._runtime.check()

    def request_checkpoint(self) -> None:
        """On the master: write a checkpoint soon, without waiting for `checkpoint_every`."""
        self._runtime.wants_checkpoint = True
        self._runtime.job_pulse.notify()

    def _fire(self) -> None:
        self._runtime.background.spawn(self._runtime.call(self._driver, "on_timer"))
