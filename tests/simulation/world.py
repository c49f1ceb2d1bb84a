"""The real nodes, a launcher that restarts them, and the scenario's faults, on virtual time.

Each process of a worker is a *life*, and adds 1 to a cell of its own for each of its steps. The
final model therefore tells how often every single update was applied.
"""

import asyncio
import contextlib
import itertools
import random
from collections import Counter
from dataclasses import dataclass, field
from unittest import mock

import numpy as np

from tests.simulation.scenario import DRIVERS, FAILURE_TIMEOUT, REJOIN_TIMEOUT
from voidps import ModelParameterServer, NodeRole, VoidConfiguration, VoidError, VoidParameterServer
from voidps.node import JobControl
from voidps.node.concurrency import Background
from voidps.replica.log.protocol import Append, entry_size
from voidps.streaming import fragments
from voidps.testing import MemoryNetwork

SPARE_LIVES = 6


@dataclass(eq=False)
class Life:
    number: int
    rank: int
    cells: np.ndarray
    steps: int = 0
    final: np.ndarray | None = None
    error: VoidError | None = None
    ended_at: float | None = None
    was_killed: bool = False
    missed_a_recovery: bool = False
    reported_lost: int = 0
    task: asyncio.Task = field(init=False)
    server: ModelParameterServer | None = None


class World:
    def __init__(self, scenario, output):
        self.scenario = scenario
        self.network = MemoryNetwork(
            scenario.seed, scenario.delay, scenario.delay / 2, scenario.bandwidth
        )
        self.config = VoidConfiguration(
            workers=scenario.workers,
            output=output,
            drivers=DRIVERS[scenario.mode],
            failure_timeout=FAILURE_TIMEOUT,
            connect_timeout=REJOIN_TIMEOUT,
            rejoin_timeout=REJOIN_TIMEOUT,
            checkpoint_every=scenario.checkpoint_every,
            buffer_bytes=scenario.buffer_bytes,
        )
        self.lives = []
        self.summary = None
        self.peaks = Counter()
        self.recoveries = 0
        self.master_died_at = None
        self._random = random.Random(scenario.seed)
        self._master = self._master_task = None
        self._current = {}
        self._exits = {}
        self._news = asyncio.Event()
        self._impaired = Counter()
        self._down = set()

    async def run(self):
        offload = Background.offload

        async def slow_offload(background, *call):
            """Threads and disks take time, and other things happen meanwhile."""
            if self._random.random() < 0.3:
                await asyncio.sleep(self._random.uniform(0, 0.05))
            return await offload(background, *call)

        # Even this small a model is to have more than one fragment.
        with (
            mock.patch.object(Background, "offload", slow_offload),
            mock.patch.object(fragments, "_LEAST_BLOCKS", 1),
        ):
            await self._run()

    async def _run(self):
        self._start_master(resume=False)
        for rank in range(self.scenario.workers):
            self._start_worker(rank)
        helpers = [asyncio.create_task(self._inflict(fault)) for fault in self.scenario.faults]
        helpers += [asyncio.create_task(job()) for job in (self._launcher, self._watch, self._doom)]
        try:
            while not self._is_over():
                for task in (*helpers, self._master_task, *(life.task for life in self.lives)):
                    if task.done() and not task.cancelled():
                        task.result()
                await asyncio.sleep(0.5)
            for life in self.lives:
                if not life.task.cancelled():
                    life.task.result()
        finally:
            tasks = [*helpers, self._master_task, *(life.task for life in self.lives)]
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    def _is_over(self):
        master_is_done = self.summary is not None or self.master_died_at is not None
        workers_are_done = all(life.task.done() for life in self.lives)
        return master_is_done and workers_are_done and self._down <= {None}

    # The nodes

    def _start_master(self, resume):
        transport = self.network.transport("master")
        self._master = master = VoidParameterServer(
            self.config, NodeRole.MASTER, transport=transport, resume=resume, supervised=True
        )
        self.recoveries += resume

        async def serve():
            async with master:
                self.summary = await master.finish()

        self._master_task = asyncio.create_task(serve())

    def _start_worker(self, rank):
        shape = (self.scenario.workers + SPARE_LIVES, self.scenario.steps)
        life = self._current[rank] = Life(len(self.lives), rank, np.zeros(shape, np.float32))
        self.lives.append(life)
        life.task = asyncio.create_task(self._work(life))

    async def _work(self, life):
        # The ballast makes a dense update larger than the smallest budget.
        params = {"cells": life.cells, "ballast": np.zeros(400, np.float32)}
        transport = self.network.transport(f"worker-{life.rank}")
        server = life.server = ModelParameterServer(
            self.config.replace(rank=life.rank), params, transport=transport
        )
        try:
            async with server:
                is_synced = True
                while server.start_position[0] + life.steps < self.scenario.steps:
                    if server.should_stop:
                        break
                    await asyncio.sleep(self.scenario.step_seconds * self._random.uniform(0.2, 1.8))
                    life.cells[life.number, life.steps] += 1
                    params["ballast"] += self.scenario.mode != "threshold"
                    life.steps += 1
                    self._measure_worker(server.driver.log_role.worker)
                    is_synced = await self._sync(server)
                # Residuals are averaged at the end, so the sum is exact only if there are none.
                while self.scenario.mode == "threshold" and (
                    server.driver.log_role.worker.work.unshared_steps or not is_synced
                ):
                    await asyncio.sleep(self.scenario.step_seconds)
                    await server.sync()
                    is_synced = True
                    if server.should_stop:
                        break
                await server.finish()
                life.final, life.reported_lost = life.cells.copy(), server.stats["updates_lost"]
        except VoidError as error:
            life.error = error
        life.ended_at = asyncio.get_running_loop().time()
        self._exits[life.rank] = 0 if life.error is None else 1
        self._news.set()

    async def _sync(self, server):
        """Now and then the caller loses patience, perhaps before its step has been looked at."""
        patience = self._random.choice([None] * 7 + [self.scenario.delay])
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(None if self.scenario.mode == "averaging" else patience):
                await server.sync()
            return True
        return False

    async def _launcher(self):
        """Tells every master which scripts have exited."""
        for number in itertools.count():
            transport = self.network.transport(f"launcher-{number}")
            with contextlib.suppress(VoidError):
                async with JobControl(self.config, transport=transport) as job:
                    told = set()
                    while True:
                        self._news.clear()
                        for rank in sorted(self._exits.keys() - told):
                            await job.script_exited(rank, self._exits[rank])
                            told.add(rank)
                        with contextlib.suppress(TimeoutError):
                            await asyncio.wait_for(self._news.wait(), FAILURE_TIMEOUT)
                        await job.status()
            await asyncio.sleep(0.1)

    # The faults

    async def _inflict(self, fault):
        await asyncio.sleep(fault.at)
        network, host = self.network, "master" if fault.rank is None else f"worker-{fault.rank}"
        if fault.kind == "kill":
            await self._kill_and_restart(host, fault)
        elif fault.kind == "cut":
            network.cut(host)
        else:
            begin, end = (network.partition, network.heal)
            if fault.kind == "freeze":
                begin, end = (network.freeze, network.thaw)
            begin(host)
            self._impaired[fault.rank] += 1
            await asyncio.sleep(fault.lasts)
            self._impaired[fault.rank] -= 1
            end(host)

    async def _kill_and_restart(self, host, fault):
        task = self._master_task if fault.rank is None else self._current[fault.rank].task
        if task.done() or fault.rank in self._down or self.summary is not None:
            return
        if fault.rank is not None and self._has_the_final_model(self._current[fault.rank]):
            return  # a launcher restarts nobody once the job has ended
        self._down.add(fault.rank)
        self.network.kill(host, reset=self._random.random() < 0.5)
        task.cancel()
        if fault.rank is not None:
            self._current[fault.rank].was_killed = True
        await asyncio.sleep(fault.lasts)
        await asyncio.wait([task])
        if fault.rank is not None:
            self._start_worker(fault.rank)
        elif self.master_died_at is None:
            self._start_master(resume=True)
        self._down.discard(fault.rank)

    def _has_the_final_model(self, life):
        return life.server and life.server.driver.ledger.is_ended

    async def _doom(self):
        if (at := self.scenario.master_dies_for_good_at) is not None:
            await asyncio.sleep(at)
            if self.summary is None:
                self.master_died_at = at
                self.network.kill("master")
                self._master_task.cancel()

    # The measurements

    async def _watch(self):
        while True:
            await asyncio.sleep(0.1)
            leader = self._leader()
            if leader is not None and leader.term is not None:
                self._note("log", leader.term.feeds.log.nbytes)
            elif self.recoveries:
                for life in self._current.values():
                    life.missed_a_recovery |= bool(
                        self._impaired[life.rank] or self._impaired[None]
                    )

    def _leader(self):
        with contextlib.suppress(VoidError):
            return (
                None
                if self._master_task.done()
                else self._master.provider.drivers[0].log_role.leader
            )

    def _measure_worker(self, worker):
        entries = [item.entry for item in worker.reader.inbox.items if isinstance(item, Append)]
        self._note("inbox", sum(map(entry_size, entries)))
        self._note("retained", worker.outbox.retained_bytes)

    def _note(self, queue, size):
        self.peaks[queue] = max(self.peaks[queue], size)
