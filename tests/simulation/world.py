"""The real nodes, a launcher that restarts them, and the scenario's faults, on virtual time."""

import asyncio
import contextlib
import random
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import partial

from tests.simulation.machines import Disk, Process
from tests.simulation.scenario import DRIVERS, EVERYONE, FAILURE_TIMEOUT, MASTER, REJOIN_TIMEOUT
from voidps import NodeRole, VoidConfiguration, VoidError, VoidParameterServer
from voidps.node import JobControl
from voidps.testing import MemoryNetwork

now = lambda: asyncio.get_running_loop().time()  # noqa: E731


@dataclass(eq=False)
class Life:
    """One process on a host, from its start to its end."""

    host: str
    began_at: float
    ended_at: float | None = None
    error: VoidError | None = None
    process: Process = field(init=False)

    @property
    def was_killed(self):
        return self.process.was_killed

    @property
    def is_running(self):
        return self.ended_at is None


class World:
    """Subclasses say what runs on each host but the master's, and what must hold in the end."""

    def __init__(self, scenario, folder):
        self.scenario = scenario
        self.random = random.Random(scenario.seed)
        delay = scenario.delay
        self.network = MemoryNetwork(scenario.seed, delay, delay / 2, scenario.bandwidth)
        self.config = VoidConfiguration(
            workers=scenario.workers,
            shards=scenario.shards,
            drivers=DRIVERS[scenario.mode],
            failure_timeout=FAILURE_TIMEOUT,
            connect_timeout=REJOIN_TIMEOUT,
            rejoin_timeout=REJOIN_TIMEOUT,
            checkpoint_every=scenario.checkpoint_every,
            buffer_bytes=scenario.buffer_bytes,
        )
        self.programs = {MASTER: self._serve}
        self.lives = []
        self.summary = None
        self.events = Counter()
        """What really happened, which proves that the faults fired."""
        self.impairments = defaultdict(list)
        """By host, when its link was cut off, frozen or slow."""
        self.master_died_at = None
        self._folder = folder
        self._disks = {}
        self._latest = {}
        self._down = {}
        self._untold = {}
        self._helpers = []
        self._changed = asyncio.Event()

    def starts_at(self, host):
        return next((s.starts_at for s in self.scenario.scripts if s.host == host), 0.0)

    def is_needed(self, host):
        """Whether the job waits for it, as it does not for a guest or an observer."""
        return host == MASTER or host in [
            s.host for s in self.scenario.scripts[: self.config.workers]
        ]

    def prepare_master(self, master, life): ...

    def lives_of(self, host):
        return [life for life in self.lives if life.host == host]

    def disk(self, host):
        return self._disks.setdefault(host, Disk(self._folder / host))

    def node_settings(self, host, rank=None):
        config = self.config.replace(output=self.disk(host).folder, rank=rank)
        return {"config": config, "transport": self.network.transport(host)}

    async def run(self):
        for host in self.programs:
            self._meanwhile(self._start_in_time(host))
        for fault in self.scenario.faults:
            self._meanwhile(self._inflict(fault))
        try:
            while not self._is_over():
                await self._changed.wait()
                self._changed.clear()
                for task in (*self._helpers, *(x.process.task for x in self._latest.values())):
                    if task.done() and not task.cancelled() and not task.cancelling():
                        task.result()
        finally:
            for task in self._helpers:
                task.cancel()
            self._kill([life for life in self.lives if life.is_running])
            tasks = [*self._helpers, *(life.process.task for life in self.lives)]
            await asyncio.gather(*tasks, return_exceptions=True)
        self.events["writes refused"] += sum(d.refused_writes for d in self._disks.values())
        self.events["packets lost"] += self.network.counters["packets_lost"]
        self.events["packets held"] += self.network.counters["packets_held"]

    def _is_over(self):
        master_is_done = self.summary is not None or self.master_died_at is not None
        running = [life for life in self.lives if life.is_running and self.is_in_job(life)]
        return master_is_done and not running and not any(map(self.is_needed, self._down))

    def is_in_job(self, life):
        return self.is_needed(life.host)

    def _meanwhile(self, work):
        self._helpers.append(task := asyncio.create_task(work))
        task.add_done_callback(lambda _: self._changed.set())
        return task

    # Processes

    def new_life(self, host):
        return Life(host, now())

    async def _start_in_time(self, host):
        await asyncio.sleep(self.starts_at(host))
        self._start(host)

    def _start(self, host):
        life = self._latest[host] = self.new_life(host)
        self.lives.append(life)
        life.process = Process(partial(self._live, life), self.disk(host))
        life.process.task.add_done_callback(lambda _: self._changed.set())
        if host == MASTER:
            self._meanwhile(self._tell_exits(life, dict(self._untold)))

    async def _live(self, life):
        try:
            await self.programs[life.host](life)
        except VoidError as error:
            life.error = None if life.was_killed else error
        if not life.was_killed:
            life.ended_at = now()
            self.exited(life)

    def exited(self, life):
        for script in self.scenario.scripts[: self.config.workers]:
            if script.host == life.host:
                self._untold[script.rank] = code = int(life.error is not None)
                self._meanwhile(self._tell_exits(self._latest[MASTER], {script.rank: code}))

    async def _serve(self, life):
        resume = len(self.lives_of(MASTER)) > 1
        settings = self.node_settings(MASTER)
        master = VoidParameterServer(
            role=NodeRole.MASTER, resume=resume, supervised=True, **settings
        )
        self.prepare_master(master, life)
        async with master:
            self.summary = await master.finish()

    async def _tell_exits(self, master, exits):
        """As a launcher tells every master."""
        await asyncio.sleep(6 * self.scenario.delay + 0.2)
        while exits and master.is_running:
            with contextlib.suppress(VoidError):
                async with JobControl(self.config, transport=self.network.transport()) as job:
                    for rank in list(exits) if master.is_running else ():
                        await job.script_exited(rank, exits[rank])
                        del exits[rank]

    # Faults

    async def _inflict(self, fault):
        await asyncio.sleep(fault.at)
        network, host = self.network, fault.host
        if fault.kind in ("kill", "power cut"):
            self.restart(fault)
        elif fault.kind == "death" and self.summary is None:
            self.master_died_at = now()
            self.events["master gone for good"] += 1
            self._kill([self._latest[MASTER]])
        elif fault.kind == "cut":
            self.events["cut"] += 1
            network.cut(host)
        elif fault.kind == "full disk":
            await self._for_a_while(fault, *(partial(self._fill, is_full=x) for x in (True, False)))
        elif fault.kind == "partition":
            await self._for_a_while(fault, network.partition, network.heal)
        elif fault.kind == "freeze":
            await self._for_a_while(fault, network.freeze, network.thaw)

    def _fill(self, host, is_full):
        self.disk(host).is_full = is_full

    async def _for_a_while(self, fault, begin, end):
        self.events[fault.kind] += 1
        if fault.kind != "full disk":
            self.impairments[fault.host].append((now(), now() + fault.lasts))
        begin(fault.host)
        await asyncio.sleep(fault.lasts)
        end(fault.host)

    def may_restart(self, life):
        return life.is_running

    def restart(self, fault):
        is_whole_job = fault.host == EVERYONE
        hosts = list(self._latest) if is_whole_job else [fault.host]
        lives = [self._latest.get(host) for host in hosts]
        if self.summary or self.master_died_at or None in lives:
            return
        if not (is_whole_job or self.may_restart(lives[0])):
            return
        self.events[f"{fault.kind} of the master" if hosts == [MASTER] else fault.kind] += 1
        self._kill(lives)
        if is_whole_job:
            self._untold.clear()
        for life in lives:
            if life.host in self._down:
                self._down[life.host].cancel()
            self._down[life.host] = self._meanwhile(self._start_again(life, fault.lasts))

    async def _start_again(self, life, seconds):
        await asyncio.sleep(seconds)
        await asyncio.wait([life.process.task])
        del self._down[life.host]
        if life.host != MASTER or self.master_died_at is None:
            self._start(life.host)

    def _kill(self, lives):
        for life in lives:
            if life.is_running:
                life.ended_at = now()
                self.network.kill(life.host, reset=self.random.random() < 0.5)
                life.process.kill()
