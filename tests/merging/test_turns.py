import asyncio

import pytest

from tests.replica.jobs import EXACT, add_ones, zeros
from tests.simulated import simulated
from voidps.replica.master.turns import Turns
from voidps.testing import Cluster


def test_one_slow_holder_is_set_aside_and_shown_no_patience_until_it_has_been_quick():
    turns = Turns(out := [])
    for worker in "slow", "a", "b":
        turns.ask(worker)
    turns.give(0)
    assert turns.due_at == 1
    turns.give(1)
    assert turns.due_at is None
    turns.end("a", 1.1)
    assert turns.due_at < 1.1
    for now, seconds, due_at in (20, 0.1, 20), (30, 0.1, 31):
        turns.end("slow", now - 10 + seconds)
        turns.forget("b")
        turns.ask("slow")
        turns.ask("b")
        turns.give(now)
        assert turns.due_at == due_at
    assert [recipients for recipients, _ in out] == [["slow"], ["a"], ["slow"], ["slow"]]


@simulated
async def test_a_slow_uplink_holds_no_turn_against_the_others_and_the_sum_stays_exact():
    size, now = 1_100_000, asyncio.get_running_loop().time

    async def work(cluster, rank, steps):
        async with cluster.model_server(zeros(size), rank) as server:
            began = now()
            cluster.network.throttle("worker-2", up=125_000)
            await add_ones(server, steps, pause=0.1 * (rank < 2))
            seconds = now() - began
            await server.finish()
        assert (server.params["w"] == 11).all()
        return seconds

    async with Cluster(workers=3, drivers=EXACT) as cluster:
        *quick, slow = await asyncio.gather(*map(work, [cluster] * 3, range(3), (5, 5, 1)))
    assert slow == pytest.approx(4 * size / 125_000, rel=0.1)
    assert max(quick) < 2
