"""How often a streaming job sends, on virtual time."""

import asyncio

import pytest

from tests.simulated import simulated
from tests.streaming.jobs import SIZE, drift, streaming, team, work, zeros
from voidps.streaming.pace import WidthSearch
from voidps.testing import Cluster, MemoryNetwork

LAP_BYTES = SIZE * (1 + 16 / 256) / 8


@pytest.mark.parametrize("frequency", [1, 2, 3, 7, 40])
@simulated
async def test_a_given_frequency_is_kept_and_sets_the_traffic(frequency):
    async with Cluster(drivers=streaming(frequency=frequency), workers=2) as cluster:
        _, (stats, _) = await team(cluster, 200)
    assert stats["frequency"] == pytest.approx(frequency, rel=0.1)
    assert stats["limited_by"] == "frequency"
    assert stats["bytes_received"] == pytest.approx(200 / frequency * LAP_BYTES, rel=0.25)


@simulated
async def test_auto_follows_a_link_that_changes_and_nobody_waits():
    network = MemoryNetwork(delay=0.001)
    async with Cluster(drivers=streaming(), network=network) as cluster:
        async with cluster.model_server(zeros()) as server:
            seen = []
            for bandwidth, steps in [(1e9, 100), (LAP_BYTES / 0.16, 600), (1e9, 200)]:
                network.bandwidth = bandwidth
                await drift(server, steps)
                seen.append(server.stats)
    assert [stats["limited_by"] for stats in seen] == ["steps", "link", "steps"]
    fast, slow, fast_again = (stats["frequency"] / 2 + stats["lateness"] for stats in seen)
    assert max(fast, fast_again) <= 2
    assert 16 / 2 < slow < 16 * 1.3
    assert seen[-1]["seconds_waiting"] == 0


@simulated
async def test_a_long_delay_makes_rounds_longer_and_no_step_slower():
    async with Cluster(
        drivers=streaming(), workers=4, network=MemoryNetwork(delay=0.15)
    ) as cluster:
        _, (stats, *_) = await team(cluster, 800, seconds=0.03)
    assert stats["seconds"] == pytest.approx(800 * 0.03)
    assert stats["lateness"] == pytest.approx(11, abs=2)
    assert stats["frequency"] < 20


@simulated
async def test_max_rate_caps_both_directions():
    async with Cluster(drivers=streaming(max_rate="100kB"), workers=3) as cluster:
        _, workers = await team(cluster, 400)
    for stats in workers:
        for direction in ("bytes_sent", "bytes_received"):
            assert 70_000 < stats[direction] / stats["seconds"] < 105_000
        assert stats["limited_by"] == "max_rate"


@simulated
async def test_rounds_go_on_while_a_worker_is_busy_with_something_else():
    async with Cluster(drivers=streaming(), workers=3) as cluster:
        pausing = work(cluster, 2, 1, seconds=100)
        (_, stats), *_ = await asyncio.gather(work(cluster, 0, 200), work(cluster, 1, 200), pausing)
    assert stats["frequency"] < 2.5


@simulated
async def test_a_workers_bytes_a_round_do_not_grow_with_the_workers():
    bytes_a_round = []
    for workers in (4, 40):
        async with Cluster(drivers=streaming(frequency=1), workers=workers) as cluster:
            _, (stats, *_) = await team(cluster, 30, size=100_000)
        bytes_a_round.append((stats["bytes_sent"] + stats["bytes_received"]) / stats["rounds"])
    assert bytes_a_round[1] == pytest.approx(bytes_a_round[0], rel=0.05)


@pytest.mark.parametrize("best", [1, 4, 16])
def test_the_search_finds_the_best_width_and_mostly_stays_there(best):
    search, widths = WidthSearch(8, 1, 16), []
    for _ in range(1000):
        search.observe(max(search.width / best, best / search.width), steps=3)
        widths.append(search.width)
    assert widths[200:].count(best) > 0.85 * 800
