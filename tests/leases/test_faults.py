"""From a seed: workers of random habits, and random faults. VOIDPS_LEASE_SEEDS runs more."""

import asyncio
import os
import random
from collections import Counter

from tests.leases.jobs import DRIVERS, LeasingJob
from voidps.replica.leases import spans
from voidps.replica.leases.table import DataPlan, places, size
from voidps.testing import MemoryNetwork, run_simulated

SEEDS = int(os.environ.get("VOIDPS_LEASE_SEEDS", 8))
FAILURE_TIMEOUT = 2
FAULTS = ("kill", "join", "leave", "cut", "partition", "restart the master")


class Ordeal:
    def __init__(self, seed, folder):
        self.random = chance = random.Random(seed)
        self.driver = list(DRIVERS)[seed % len(DRIVERS)]
        plan = DataPlan(chance.randint(20, 150), chance.randint(1, 4), seed)
        network = MemoryNetwork(seed, delay := chance.choice([0.001, 0.02, 0.1]), delay / 2)
        self.job = LeasingJob(
            folder, DRIVERS[self.driver], 2, plan, network, failure_timeout=FAILURE_TIMEOUT
        )
        self.fired = Counter()

    async def run(self):
        job, chance = self.job, self.random
        async with job:
            self.start(), self.start()
            watching = asyncio.create_task(self.watch())
            for part in sorted(chance.uniform(0.05, 1) for _ in range(chance.randint(2, 5))):
                await job.reaches(part)
                # Only while some other worker is sure to be there for what the fault gives back.
                if job.driver.ledger.leases.on_offer:
                    await self.inflict(chance.choice(FAULTS))
            cells = await job.finish()
            watching.cancel()
            await asyncio.wait([watching])
            assert watching.cancelled(), watching.exception()
        return cells

    def start(self, **habits):
        chance = self.random
        habits |= {"batch_size": chance.choice([2, 4, 7]), "accumulates": chance.choice([1, 1, 3])}
        self.job.start(len(self.job.lives), chance.uniform(0.05, 0.4), **habits)

    async def inflict(self, fault):
        job, victim = self.job, self.random.choice(self.job.lives[1:])
        host = f"worker-{victim.rank}"
        if fault in ("kill", "cut", "partition") and (victim.task.done() or not victim.stepped):
            return
        self.fired[fault] += 1
        if fault == "kill":
            job.kill(victim, reset=self.random.random() < 0.5)
        elif fault in ("join", "leave"):
            self.start(leaves_after=self.random.randint(0, 20) if fault == "leave" else None)
            await job.until(
                lambda: job.lives[-1].server.is_initialized or job.lives[-1].task.done()
            )
        elif fault == "cut":
            job.network.cut(host)
        elif fault == "partition":
            job.network.partition(host)
            await asyncio.sleep(self.random.uniform(0.5, 1.5) * FAILURE_TIMEOUT)
            job.network.heal(host)
        else:
            await job.cluster.restart_master()
            await job.until(lambda: job.driver.ledger.leases)

    async def watch(self):
        while True:
            await asyncio.sleep(0.1)
            if table := self.job.driver.ledger.leases:
                self.check(table)

    def check(self, table):
        held = [each for holding in table.holdings.values() for each in holding.leased]
        assert spans.size(places(held)) == size(held), "two workers hold one sample"
        assert spans.without(table.free, places(held)) == table.free, "a held sample is free"
        assert len(table.free) + len(held) <= 25 * len(self.job.lives), "the table grows"
        trained = spans.without(((0, table.plan.total),), [*table.free, *places(held)])
        given = {place for life in self.job.lives for place in life.given}
        assert all(given.issuperset(range(*span)) for span in trained), "it counts too early"


def survive(seed, folder):
    ordeal = Ordeal(seed, folder)
    cells, job, fired = run_simulated(ordeal.run()), ordeal.job, ordeal.fired
    assert set(job.counts) == set(range(job.plan.total))
    if ordeal.driver == "exact":
        assert cells.min() >= 1
        # A worker that is cut off trains on, so its samples may also be trained elsewhere.
        assert cells.max() == 1 or fired["partition"]
    if not (fired["kill"] or fired["partition"] or (fired["leave"] and fired[FAULTS[-1]])):
        job.assert_each_once()
    return fired


def test_no_fault_loses_a_sample_and_only_lost_work_is_repeated(tmp_path, subtests):
    fired = Counter()
    for seed in range(SEEDS):
        with subtests.test(seed=seed):
            fired += survive(seed, tmp_path / str(seed))
    assert set(fired) == set(FAULTS)
