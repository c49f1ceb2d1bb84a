"""A job whose table lies on shards. Each request marks a row of its own, in every column."""

import asyncio
import contextlib
import math
from dataclasses import dataclass

import numpy as np
from safetensors.numpy import load_file

from tests.simulation.checks.job import check_no_wait_outlasts_its_timeout
from tests.simulation.machines import now
from tests.simulation.scenario import MASTER
from tests.simulation.world import World
from voidps import (
    BaseTrainer,
    DotAggregation,
    JobFinishedError,
    NodeRole,
    PeerLostError,
    TrainingMessage,
    VoidParameterServer,
)

ROWS, COLUMNS = 256, 5
_HARM = ("partition", "freeze", "full disk", "kill", "power cut")


@dataclass(frozen=True)
class Mark(TrainingMessage):
    row: int


class Marker(BaseTrainer):
    target_message_class = Mark

    async def init(self, context):
        await super().init(context)
        mine = context.my_slice(COLUMNS)
        self.marks = context.storage.add("marks", np.zeros((ROWS, mine.stop - mine.start), "u1"))

    async def pick_training(self, mark):
        self.contribute(mark, DotAggregation, np.ones(1))

    async def aggregation_finished(self, dot):
        self.marks[dot.message.row] += 1
        await self.finish_training(dot.message, None)


@dataclass
class Request:
    asked_at: float
    answered_at: float = math.inf


class Tables(World):
    def __init__(self, scenario, folder):
        super().__init__(scenario, folder)
        self.requests = []
        self.finished_at = {}
        """By host, when it first had all its answers."""
        self.programs |= {f"shard-{index}": self._hold for index in range(scenario.shards)}
        self.programs |= {script.host: self._work for script in scenario.scripts}

    def is_needed(self, host):
        return host.startswith("shard") or super().is_needed(host)

    @property
    def all_finished_at(self):
        """From then on the run may be sealed, and its shards gone."""
        scripts = self.scenario.scripts[: self.scenario.workers]
        return max(self.finished_at.get(script.host, math.inf) for script in scripts)

    def restart(self, lives, seconds):
        """As under `voidps run`, a shard's end takes every node back to the checkpoint."""
        is_rewind = any(life.host.startswith("shard") for life in lives)
        super().restart(list(self.latest.values()) if is_rewind else lives, seconds)

    def exited(self, life):
        """A job that a fault has cost a shard fails, and is started again."""
        if life.host != MASTER and life.began_at > self.all_finished_at:
            life.error = None
        if self.stops_under_way and isinstance(life.error, JobFinishedError):
            life.error, life.was_stopped = None, True
            return
        has_failed = life.host == MASTER and self.summary and self.summary["outcome"] == "failed"
        is_cut_off = isinstance(life.error, PeerLostError | JobFinishedError)
        has_failed = has_failed or (is_cut_off and self.is_needed(life.host))
        faults = self.spells(["partition", "freeze", "kill", "stop"])
        has_cause = any(end >= self.latest["shard-0"].began_at for _, end in faults)
        if has_failed and has_cause and self.master_died_at is None:
            self.summary, life.error = None, None
            self.events["a shard was lost"] += 1
            self.restart(list(self.latest.values()), 0.5)
        else:
            super().exited(life)

    async def _hold(self, life):
        settings = self.node_settings(life.host, int(life.host.removeprefix("shard-")))
        async with VoidParameterServer(role=NodeRole.SHARD, **settings) as shard:
            await shard.finish()

    async def _work(self, life):
        script = next(script for script in self.scenario.scripts if script.host == life.host)
        settings = self.node_settings(life.host, script.rank)
        async with VoidParameterServer(role=NodeRole.WORKER, **settings) as worker:
            for _ in range(script.steps):
                await asyncio.sleep(script.step_seconds * self.random.uniform(0.2, 1.8))
                self.requests.append(request := Request(now()))
                with contextlib.suppress(PeerLostError):
                    await worker.request(Mark(len(self.requests) - 1))
                    request.answered_at = now()
            self.finished_at.setdefault(life.host, now())
            if script.ending == "finish":
                await worker.finish()


def checkpointed_tables(world):
    for sealed in world.disk(MASTER).folder.glob("checkpoints/*/master.xxh3"):
        folders = (world.disk(f"shard-{index}").folder for index in range(world.scenario.shards))
        files = (f for x in folders for f in x.glob(f"*/{sealed.parent.name}/*.safetensors"))
        yield np.hstack([load_file(file)["storage/marks"] for file in files])


def check_tables(world):
    if world.master_died_at is not None:
        check_no_wait_outlasts_its_timeout(world)
        return
    for life in world.lives:
        assert life.error is None or not world.is_needed(life.host), f"{life.host}: {life.error}"
    assert world.summary["outcome"] == "finished", world.summary["reason"]
    marks = load_file(world.disk(MASTER).folder / "model.safetensors")["marks"]
    for table in (marks, *checkpointed_tables(world)):
        assert (table == table[:, :1]).all(), "a request is in some columns only"
    assert marks.max() == 1, "a request was trained twice, or none at all"
    assert not marks[len(world.requests) :].any(), "a request was never made"
    rewinds = [life.began_at for life in world.lives_of("shard-0")[1:]]
    for begin, end in zip([0, *rewinds], [*rewinds, math.inf], strict=True):
        if begin > world.all_finished_at:
            break
        asked = {n: r for n, r in enumerate(world.requests) if begin <= r.asked_at < end}
        # A checkpoint is of one moment, so what survives it holds all that was answered before.
        kept = (request.asked_at for number, request in asked.items() if marks[number, 0])
        horizon = max(kept, default=begin) if end < math.inf else end
        if not any(at < end and until >= begin for at, until in world.spells(_HARM)):
            horizon = max([horizon, *(at for at, _ in world.spells(["stop"]) if at < end)])
        lost = [n for n, r in asked.items() if r.answered_at < horizon and not marks[n, 0]]
        assert not lost, f"the requests {lost} were answered, and are not in the model"
