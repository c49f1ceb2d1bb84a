"""A master and its shards on the caller's loop."""

import asyncio
import contextlib
import itertools
from collections.abc import Mapping
from types import TracebackType
from typing import Any, Self

from voidps.config import VoidConfiguration
from voidps.node import NodeRole, VoidParameterServer
from voidps.replica import Array
from voidps.training import ModelParameterServer
from voidps.transport import MemoryNetwork, Transport, ZmqTransport


class Cluster:
    """`async with Cluster(shards=2, drivers={...}) as cluster`. The keywords are a job file's keys.

    The nodes talk over `network`, on hosts named `master`, `shard-0`, `worker-0` and so on, or with
    `sockets=True` over ZeroMQ on loopback. Leaving the block closes every node that it started.
    """

    def __init__(
        self,
        config: VoidConfiguration | None = None,
        *,
        network: MemoryNetwork | None = None,
        sockets: bool = False,
        resume: bool = False,
        **settings: Any,
    ) -> None:
        self.config = (config or VoidConfiguration()).replace(master="127.0.0.1:0", **settings)
        self.network = network or MemoryNetwork()
        self.shards: list[VoidParameterServer] = []
        self._sockets = sockets
        self._workers: list[VoidParameterServer] = []
        self._numbers, self._relay_numbers = itertools.count(), itertools.count()
        self._nodes = contextlib.AsyncExitStack()
        self.master = self._master(resume)

    async def __aenter__(self) -> Self:
        async with contextlib.AsyncExitStack() as nodes:
            await self.master.__aenter__()
            nodes.push_async_exit(self._close_master)
            self.config = self.config.replace(master=self.master.address)
            for index in range(self.config.shards):
                config, transport = (
                    self.config.replace(rank=index),
                    self.transport(f"shard-{index}"),
                )
                shard = VoidParameterServer(config, NodeRole.SHARD, transport=transport)
                self.shards.append(await nodes.enter_async_context(shard))
            # First of all on the way out, or the shards' leaving would fail the job.
            nodes.push_async_exit(self._interrupt)
            self._nodes = nodes.pop_all()
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        await self._nodes.__aexit__(kind, error, traceback)

    def transport(self, host: str) -> Transport:
        return ZmqTransport() if self._sockets else self.network.transport(host)

    async def worker(self, **changes: Any) -> VoidParameterServer:
        """A worker that has joined, for requests. `changes` apply to its configuration."""
        transport = self.transport(f"worker-{next(self._numbers)}")
        node = VoidParameterServer(
            self.config.replace(**changes), NodeRole.WORKER, transport=transport
        )
        self._workers.append(await self._nodes.enter_async_context(node))
        return node

    async def relay(self, **changes: Any) -> VoidParameterServer:
        """A relay that listens, on the host `relay-0` and so on. `parent=` puts it behind another.

        Workers dial it if they are given its `address` as `relay=`.
        """
        config = self.config.replace(**{"relay": "127.0.0.1:0"} | changes)
        transport = self.transport(f"relay-{next(self._relay_numbers)}")
        node = VoidParameterServer(config, NodeRole.RELAY, transport=transport)
        return await self._nodes.enter_async_context(node)

    def model_server(
        self,
        params: Mapping[str, Array] | None = None,
        rank: int | None = None,
        *,
        relay: str | None = None,
        **keywords: Any,
    ) -> ModelParameterServer:
        """A `ModelParameterServer` for this job, which is yours to enter and leave."""
        number = next(self._numbers)
        transport = self.transport(f"worker-{number if rank is None else rank}")
        config = self.config.replace(rank=rank, relay=relay)
        return ModelParameterServer(config, params, transport=transport, **keywords)

    async def restart_master(self) -> None:
        """End the master as a crash would, and resume the run on its port. Needs an `output`."""
        if not self._sockets:
            self.network.kill("master", reset=True)
        await self.master.__aexit__(asyncio.CancelledError)
        self.master = self._master(resume=True)
        await self.master.__aenter__()

    async def finish(self) -> dict[str, Any]:
        """Have those from `worker` finish, wait for the job's end, and return its summary."""
        summary, *_ = await asyncio.gather(
            self.master.finish(), *(worker.finish() for worker in self._workers)
        )
        return dict(summary)

    def _master(self, resume: bool) -> VoidParameterServer:
        transport = self.transport("master")
        return VoidParameterServer(self.config, NodeRole.MASTER, transport=transport, resume=resume)

    async def _interrupt(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            await self.master.interrupt()

    async def _close_master(self, *exception: Any) -> None:
        await self.master.__aexit__(*exception)
