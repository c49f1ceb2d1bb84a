"""A job on the log: workers that take steps, an observer, and the books of its masters."""

import asyncio
import contextlib
import logging
from collections import Counter
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from tests.simulation.books import Bookkeeper, Books
from tests.simulation.machines import now
from tests.simulation.relays import RelayLife, address_of, serve_as_relay
from tests.simulation.scenario import MASTER, MOST_STEPS, OBSERVER, Script
from tests.simulation.steps import BLOCK, ROWS
from tests.simulation.world import Life, World
from voidps import ModelParameterServer, VoidError
from voidps.node import TrainerProvider
from voidps.replica.log.protocol import Append, entry_size


@dataclass(eq=False)
class MasterLife(Life):
    had_a_model_at: float | None = None


@dataclass(eq=False)
class ReaderLife(Life):
    """A worker's, or without a script the observer's."""

    script: Script | None = None
    server: ModelParameterServer | None = None
    has_joined: bool = False
    id: str | None = None
    came_late: bool = False
    """Whether all the others had finished when it joined."""
    iterations: range = range(0)
    """Those that it has trained."""
    inherited: np.ndarray | float = 0.0
    """The unsent progress that it started with."""
    impatient_syncs: int = 0
    longest_sync: float = 0.0
    lost_the_master_at: list[float] = field(default_factory=list)
    linked_to: str | None = None
    linked_at: float = 0.0
    """Where and when it last joined."""
    final: np.ndarray | None = None
    stats: dict = field(default_factory=dict)

    @property
    def has_ended_well(self):
        is_cut_short = self.was_killed or self.was_stopped or self.script.ending == "crash"
        return not is_cut_short and self.error is None


class Crash(Exception):
    pass


@contextlib.asynccontextmanager
async def as_ctrl_c(life):
    """A signal cancels the script's task, and the server then knows it for one."""
    try:
        yield
    except asyncio.CancelledError:
        if life.was_killed:
            raise
        asyncio.current_task().uncancel()
        raise KeyboardInterrupt from None


def rows_of(script, iterations):
    return [script.rank * MOST_STEPS + iteration for iteration in iterations]


class Training(World):
    def __init__(self, scenario, folder):
        super().__init__(scenario, folder)
        self.books = Books(self.new_model())
        self.peaks = Counter()
        self.options = None
        """The driver's, once a master has started."""
        self.programs |= {script.host: self._work for script in scenario.scripts}
        if scenario.observer_starts_at is not None:
            self.programs[OBSERVER] = self._observe
        self.programs |= {relay.host: partial(serve_as_relay, self) for relay in scenario.relays}
        self.hang_ups = []
        """When a master made all behind a relay send their parts again."""

    @property
    def workers(self):
        return [life for life in self.readers if life.script]

    @property
    def readers(self):
        return [life for life in self.lives if isinstance(life, ReaderLife)]

    def new_model(self):
        return np.zeros(self.scenario.blocks * BLOCK, np.float32)

    def new_life(self, host):
        if host == MASTER:
            return MasterLife(host, now())
        if relay := self._relay_on(host):
            return RelayLife(host, now(), relay=relay)
        script = next((script for script in self.scenario.scripts if script.host == host), None)
        return ReaderLife(host, now(), script=script)

    def _relay_on(self, host):
        return next((relay for relay in self.scenario.relays if relay.host == host), None)

    def starts_at(self, host):
        if relay := self._relay_on(host):
            return relay.starts_at
        return self.scenario.observer_starts_at if host == OBSERVER else super().starts_at(host)

    def is_in_job(self, life):
        """A guest or an observer that misses the end would only wait out its time-outs."""
        if isinstance(life, RelayLife):
            return life.has_heard_the_end or self.master_died_at is not None
        return self.is_needed(life.host) or (life.has_joined and life.server.driver.ledger.is_ended)

    def may_restart(self, life):
        """A launcher restarts no worker once the job has ended."""
        server = isinstance(life, ReaderLife) and life.server
        return life.is_running and not (server and server.driver.ledger.is_ended)

    def is_model_held(self):
        return any(life.is_running and life.has_joined for life in self.workers)

    def exited(self, life):
        """A master without files gives up if only newcomers reach it. Its user then tries again."""
        reason = self.summary["reason"] if life.host == MASTER and self.summary else None
        if reason and "cannot be resumed" in reason and self.disk(MASTER).was_wiped:
            self.summary = None
            if self.is_model_held():
                self.events["an adoption was tried again"] += 1
                self.restart([life], 1)
            else:
                life.error = VoidError(reason)
        super().exited(life)

    def prepare_master(self, master, life):
        (driver,) = TrainerProvider.from_config(master.config).drivers
        master.set_training_driver(driver)
        self.options = driver.options
        Bookkeeper(self.books, driver, life)
        observation = driver.role_setup.observation
        observation.model_subscribers.append(lambda: setattr(life, "had_a_model_at", now()))
        observation.update_subscribers.append(partial(self._measure_master, driver))

    async def _observe(self, life):
        model = self.new_model()
        settings = self.node_settings(OBSERVER, relay=self._relay_address(OBSERVER))
        life.server = ModelParameterServer(params={"w": model}, observer=True, **settings)
        async with life.server as server:
            life.has_joined = True
            await server.finish()
        life.final = model
        self.events["observed to the end"] += 1

    async def _work(self, life):
        script, model = life.script, self.new_model()
        settings = self.node_settings(life.host, script.rank, relay=self._relay_address(life.host))
        life.server = ModelParameterServer(params={"w": model}, **settings)
        self._watch_link(life)
        if self.scenario.driver == "streaming":
            self._watch_parts(life)
        with contextlib.suppress(Crash, KeyboardInterrupt):
            async with life.server as server, as_ctrl_c(life):
                life.has_joined = True
                life.came_late = len(server.driver.ledger.training) <= 1
                life.inherited = model - server.driver.shared_model.weights["w"]
                await self._train(life, model.reshape(-1, BLOCK))
                if script.ending == "finish":
                    await server.finish()
                    life.final = model
                elif script.ending != "leave":
                    raise Crash if script.ending == "crash" else KeyboardInterrupt
        life.stats = life.server.stats
        if not (life.was_stopped or life.was_killed):
            kind = "worker" if self.is_needed(life.host) else "guest"
            self.events[f"{kind}: {script.ending}"] += 1
        self.events["took up unsent progress"] += bool(np.any(life.inherited))

    async def _train(self, life, blocks):
        script, server = life.script, life.server
        first = server.start_position[0]
        life.iterations = range(first, first)
        for iteration in range(first, script.steps):
            if server.should_stop:
                break
            await asyncio.sleep(script.step_seconds * self.random.uniform(0.2, 1.8))
            blocks += script.step_size * ROWS[rows_of(script, [iteration])]
            logging.info("has taken step %d", iteration)
            life.iterations = range(first, iteration + 1)
            self._measure_worker(server.driver.log_role.worker)
            began = now()
            await self._sync(life, iteration + 1)
            life.longest_sync = max(life.longest_sync, now() - began)

    async def _sync(self, life, position):
        """Now and then the caller loses patience, perhaps before its step has been looked at."""
        if self.random.random() < 0.9 or self.scenario.driver == "averaging":
            await life.server.sync(iteration=position)
            return
        life.impatient_syncs += 1
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self.scenario.delay):
                await life.server.sync(iteration=position)
                life.impatient_syncs -= 1

    def _relay_address(self, host):
        return address_of(self.scenario.dials.get(host, MASTER))

    def _watch_parts(self, life):
        driver, share = life.server.driver, life.server.driver.share

        def share_and_note(*arguments):
            if (part := share(*arguments)) is not None:
                self.books.note_given(driver, part, life.id)
            return part

        driver.share = share_and_note

    def _watch_link(self, life):
        driver = life.server.driver
        peer_joined, peer_left = driver.peer_joined, driver.peer_left

        async def joined(peer):
            life.id = driver.context.node_id
            if (home := self._relay_address(life.host)) and peer.address != home:
                is_master = peer.address == self.config.master
                self.events[f"fell back on {'the master' if is_master else 'a relay'}"] += 1
            elif life.linked_to not in (None, peer.address):
                self.events["returned to its relay"] += 1
            life.linked_to, life.linked_at = peer.address, now()
            await peer_joined(peer)

        async def left(peer):
            if life.server.is_initialized and not driver.ledger.is_ended:
                life.lost_the_master_at.append(now())
            await peer_left(peer)

        driver.peer_joined, driver.peer_left = joined, left

    def _measure_master(self, driver, _):
        self.note_size("log", driver.log_role.leader.term.feeds.log.nbytes)

    def _measure_worker(self, worker):
        entries = [item.entry for item in worker.reader.inbox.items if isinstance(item, Append)]
        self.note_size("inbox", sum(map(entry_size, entries)))
        self.note_size("outbox", worker.outbox.retained_bytes)

    def note_size(self, queue, size):
        self.peaks[queue] = max(self.peaks[queue], size)
