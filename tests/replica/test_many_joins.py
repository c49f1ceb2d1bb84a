"""What is kept of each worker does not grow with the number of those that came and went."""

import asyncio
import json
from types import SimpleNamespace

import numpy as np
import pytest

from tests.replica.jobs import EXACT, add_ones, finish, together, zeros
from tests.simulated import simulated
from voidps.node import membership
from voidps.replica import Ledger, Member
from voidps.replica.log.entries import Forgotten
from voidps.replica.master import forgetting
from voidps.sharing.company import share_of_leaver
from voidps.testing import Cluster, MemoryNetwork

REMEMBERED = 3


@pytest.fixture
def short_memory(monkeypatch):
    monkeypatch.setattr(forgetting, "REMEMBERED_JOINS", REMEMBERED)
    monkeypatch.setattr(membership, "REMEMBERED_GUESTS", 2 * REMEMBERED)


async def visit(cluster, rank):
    async with cluster.model_server(zeros() | {"count": np.zeros(1, int)}, rank) as server:
        server.params["count"] += 1
        await add_ones(server, 1)
        return server.start_position[0]


@pytest.mark.parametrize("driver", ["streaming", "gradient_sharing", "averaging"])
@simulated
async def test_nothing_grows_and_no_step_or_position_is_lost(tmp_path, short_memory, driver):
    async with Cluster(drivers={driver: {}}, output=tmp_path) as cluster:
        await visit(cluster, 0)
        sizes = []
        for guests in (range(2, 12), range(12, 22)):
            for rank in guests:
                await visit(cluster, 1)
                await visit(cluster, rank)
            await asyncio.sleep(2)
            ledger = cluster.master.provider.drivers[0].ledger
            seats = json.loads((tmp_path / "run.json").read_text())["seats"]
            rows = cluster.master.stats["workers"]
            sizes.append((len(ledger.members), len(ledger.buffer_givers), len(seats), len(rows)))
        assert sizes[0] == sizes[1]
        assert [row["steps"] for row in rows[:2]] == [1, 20]
        await cluster.master.interrupt()
        await cluster.restart_master()
        assert (await visit(cluster, 0), await visit(cluster, 1)) == (1, 20)
        assert cluster.master.stats["steps"] == 43


@simulated
async def test_by_default_a_rank_is_restarted_for_ever_in_bounded_room():
    async with Cluster(drivers=EXACT) as cluster:
        for step in range(80):
            assert await visit(cluster, 0) == step
        ledger = cluster.master.provider.drivers[0].ledger
        assert (len(ledger.members), ledger.total_steps) == (forgetting.REMEMBERED_JOINS + 1, 80)


@pytest.mark.parametrize("visits", [REMEMBERED, REMEMBERED + 1])
@pytest.mark.parametrize("buffer_bytes", [4000, 1 << 20])
@simulated
async def test_a_process_that_comes_back_after_any_time_doubles_nothing(
    short_memory, caplog, visits, buffer_bytes
):
    settings = {"network": MemoryNetwork(delay=0.1), "buffer_bytes": buffer_bytes}
    async with Cluster(drivers=EXACT, **settings) as cluster:
        async with together(*(cluster.model_server(zeros(), rank) for rank in (0, 1))) as both:
            await add_ones(both[1], 2)
            stepping = asyncio.create_task(add_ones(both[1], 1))
            await asyncio.sleep(0.15)  # the master has the update, and its answer is on the way
            cluster.network.partition("worker-1")
            await asyncio.sleep(20)
            ledger = cluster.master.provider.drivers[0].ledger
            assert (ledger.total_steps, both[1].driver.ledger.total_steps) == (3, 2)
            for _ in range(visits):
                async with cluster.model_server(zeros(), 2) as guest:
                    await add_ones(guest, 1)
            assert (ledger.last_of_rank(1) is None) == (visits > REMEMBERED)
            cluster.network.heal()
            await stepping
            await asyncio.sleep(20)
            await add_ones(both[1], 1)
            await finish(*both)
    assert set(both[1].params["w"]) == {both[1].total_steps} == {4 + visits}
    assert ("was away while 4 others joined" in caplog.text) == (visits > REMEMBERED)


def test_a_resumed_leaver_s_share_counts_the_steps_of_forgotten_processes():
    earlier = [Member(f"old {rank}", rank, steps=900, is_live=False) for rank in (0, 1)]
    resumed = [Member(f"new {rank}", rank, steps=100, sequence=100) for rank in (0, 1)]
    ledger = Ledger({member.worker: member for member in earlier + resumed})
    work = SimpleNamespace(worker="new 0", rank=0, steps=100, restored_steps=900, ledger=ledger)
    assert share_of_leaver(work) == 0.5
    ledger.apply(Forgotten(("old 0", "old 1")))
    assert share_of_leaver(work) == 0.5
