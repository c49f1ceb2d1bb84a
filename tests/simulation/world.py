"""The real nodes, a launcher that restarts them, and the scenario's faults, on virtual time."""

import asyncio
import contextlib
import logging
import random
from collections import Counter
from dataclasses import dataclass, field
from functools import partial

from tests.simulation.faults import inflict
from tests.simulation.machines import Disk, Process, now
from tests.simulation.scenario import DRIVERS, FAILURE_TIMEOUT, MASTER, REJOIN_TIMEOUT
from voidps import NodeRole, VoidConfiguration, VoidError, VoidParameterServer
from voidps.node import JobControl
from voidps.node.storage.output import read_run_record
from voidps.testing import MemoryNetwork


@dataclass(eq=False)
class Life:
    """One process on a host, from its start to its end."""

    host: str
    began_at: float
    ended_at: float | None = None
    error: VoidError | None = None
    was_stopped: bool = False
    adopts: bool = False
    reopens: bool = False
    """Whether this master resumes a run that was over, which may then be trained further."""
    process: Process = field(init=False)

    @property
    def was_killed(self):
        return self.process.was_killed

    @property
    def is_running(self):
        return self.ended_at is None


class World:
    """Subclasses say what runs on each host but the master's."""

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
        self.struck = []
        """The faults that found their target, in order."""
        self.stops_under_way = 0
        self.master_died_at = None
        self.latest = {}
        """Each host's last life."""
        self._folder = folder
        self._disks = {}
        self._down = {}
        """By host, the task that will start it again."""
        self._exits = {}
        """By host, the rank and exit code of which every master has to hear."""
        self._helpers = []
        self._changed = asyncio.Event()

    def starts_at(self, host):
        return next((s.starts_at for s in self.scenario.scripts if s.host == host), 0.0)

    def is_needed(self, host):
        """Whether the job waits for it, as it does not for a guest or an observer."""
        own = self.scenario.scripts[: self.config.workers]
        return host == MASTER or any(script.host == host for script in own)

    def is_model_held(self):
        """Whether the run could be adopted, were the master's disk lost now."""
        return False

    def prepare_master(self, master, life): ...

    def lives_of(self, host):
        return [life for life in self.lives if life.host == host]

    def spells(self, kinds, *hosts):
        """When such faults began and ended on these hosts, or on any."""
        faults = (f for f in self.struck if f.kind in kinds and (f.host in hosts or not hosts))
        return [(fault.at, fault.at + fault.lasts) for fault in faults]

    def disk(self, host):
        return self._disks.setdefault(host, Disk(self._folder / host))

    def node_settings(self, host, rank=None, **changes):
        config = self.config.replace(output=self.disk(host).folder, rank=rank, **changes)
        return {"config": config, "transport": self.network.transport(host)}

    async def run(self):
        for host in self.programs:
            self.meanwhile(self._start_in_time(host))
        for fault in self.scenario.faults:
            self.meanwhile(inflict(self, fault))
        try:
            while not self._is_over():
                await self._changed.wait()
                self._changed.clear()
                for task in (*self._helpers, *(x.process.task for x in self.latest.values())):
                    if task.done() and not task.cancelled() and not task.cancelling():
                        task.result()
        finally:
            for task in self._helpers:
                task.cancel()
            self.kill([life for life in self.lives if life.is_running])
            tasks = [*self._helpers, *(life.process.task for life in self.lives)]
            await asyncio.gather(*tasks, return_exceptions=True)
        self.events["writes refused"] += sum(d.refused_writes for d in self._disks.values())
        self.events["packets lost"] += self.network.counters["packets_lost"]
        self.events["packets held"] += self.network.counters["packets_held"]

    def _is_over(self):
        if self.stops_under_way:
            return False
        if (master := self.latest.get(MASTER)) and master.error and MASTER not in self._down:
            return True
        master_is_done = self.summary is not None or self.master_died_at is not None
        running = [life for life in self.lives if life.is_running and self.is_in_job(life)]
        return master_is_done and not running and not any(map(self.is_needed, self._down))

    def is_in_job(self, life):
        return self.is_needed(life.host)

    def meanwhile(self, work):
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
        life = self.latest[host] = self.new_life(host)
        self.lives.append(life)
        life.process = Process(partial(self._live, life), self.disk(host))
        life.process.task.add_done_callback(lambda _: self._changed.set())
        if host == MASTER:
            self.meanwhile(self._tell_exits(life, list(self._exits)))

    async def _live(self, life):
        logging.info("starts")
        try:
            await self.programs[life.host](life)
        except VoidError as error:
            life.error = None if life.was_killed or life.was_stopped else error
        except (asyncio.CancelledError, KeyboardInterrupt):
            assert life.was_killed or life.was_stopped
        if not life.was_killed:
            logging.info("exits: %s", life.error or "no error")
            life.ended_at = now()
            if not life.was_stopped:
                self.exited(life)

    def exited(self, life):
        """A guest's launcher speaks only of a crash."""
        for script in self.scenario.scripts:
            has_crashed = script.ending == "crash" and life.error is None
            if script.host == life.host and (self.is_needed(life.host) or has_crashed):
                self._exits[life.host] = script.rank, int(has_crashed or life.error is not None)
                self.meanwhile(self._tell_exits(self.latest[MASTER], [life.host]))

    async def _serve(self, life):
        disk = self.disk(MASTER)
        adopt = life.adopts = disk.was_wiped and not (disk.folder / "run.json").exists()
        if (disk.folder / "model.safetensors").exists() and (run := read_run_record(disk.folder)):
            life.reopens = not run.is_sealed
        master = VoidParameterServer(
            role=NodeRole.MASTER,
            resume=len(self.lives_of(MASTER)) > 1 and not adopt,
            adopt=adopt,
            supervised=True,
            **self.node_settings(MASTER),
        )
        self.prepare_master(master, life)
        async with master:
            self.events["adopted"] += adopt
            try:
                await master.finish()
            except asyncio.CancelledError:
                if life.was_killed:
                    raise
                asyncio.current_task().uncancel()
                await master.interrupt()
            # Even if it ends the job, a stopped master sees nobody off, so it is resumed.
            self.summary = None if life.was_stopped else await master.finish()

    async def _tell_exits(self, master, hosts):
        """As a launcher tells every master."""
        await asyncio.sleep(6 * self.scenario.delay + 0.2)
        while master.is_running and (hosts := [host for host in hosts if host in self._exits]):
            with contextlib.suppress(VoidError):
                async with JobControl(self.config, transport=self.network.transport()) as job:
                    for host in hosts:
                        if master.is_running and host in self._exits:
                            await job.script_exited(*self._exits[host])
                return

    async def tell_of_a_restart(self, host, within):
        (rank,) = (script.rank for script in self.scenario.scripts if script.host == host)
        launcher = JobControl(self.config, transport=self.network.transport())
        with contextlib.suppress(VoidError, TimeoutError):
            async with asyncio.timeout(within), launcher:
                await launcher.script_exited(rank, 1, restarting=True)

    def may_restart(self, life):
        return life.is_running

    def restart(self, lives, seconds):
        """Kill those that still run, and start all of them again after a while."""
        self.kill(lives)
        for life in lives:
            self._exits.pop(life.host, None)
            if life.host in self._down:
                self._down[life.host].cancel()
            self._down[life.host] = self.meanwhile(self._start_again(life, seconds))

    def kill(self, lives):
        for life in lives:
            if life.is_running:
                life.ended_at = now()
                self.network.kill(life.host, reset=self.random.random() < 0.5)
                life.process.kill()

    async def _start_again(self, life, seconds):
        await asyncio.sleep(seconds)
        await asyncio.wait([life.process.task])
        del self._down[life.host]
        if self.summary is None and (life.host != MASTER or self.master_died_at is None):
            self._start(life.host)
