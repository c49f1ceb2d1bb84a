"""A joiner waits for a live worker's optimizer state for as long as one can still give it."""

import asyncio
from types import SimpleNamespace

import numpy as np
import pytest

from tests.replica.jobs import EXACT, add_ones, together, zeros
from tests.simulated import simulated
from voidps.replica.log.protocol import Forwarded, StateWanted
from voidps.replica.master.donors import Donors
from voidps.testing import Cluster


def donor(cluster, rank):
    server = cluster.model_server(zeros(), rank)
    server.set_updater_state_provider(lambda: {"rank": np.array(rank)})
    return server


async def join(cluster):
    joiner, got = cluster.model_server(zeros(), 5), []
    joiner.add_updater_params_subscriber(got.append)
    async with joiner:
        return got


@simulated
async def test_a_step_may_take_longer_than_the_failure_timeout(caplog):
    async with Cluster(drivers=EXACT, failure_timeout=2) as cluster, donor(cluster, 0) as slow:
        await add_ones(slow, 1)
        got, _ = await asyncio.gather(join(cluster), add_ones(slow, 3, pause=30))
    assert got == [{"rank": 0}]
    assert "worker 5 is waiting for a live worker to end its step" in caplog.text


@simulated
async def test_if_the_donor_goes_another_is_asked_or_else_the_joiner_starts_afresh():
    async with Cluster(drivers=EXACT, workers=2) as cluster:
        async with together(donor(cluster, 0), donor(cluster, 1)) as (first, second):
            await add_ones(first, 2)
            await add_ones(second, 1)
            for leaving, staying, expected in ((first, second, [{"rank": 1}]), (second, None, [])):
                joining = asyncio.create_task(join(cluster))
                await asyncio.sleep(60)
                assert not joining.done()
                await leaving.__aexit__(RuntimeError, None, None)
                if staying is not None:
                    await add_ones(staying, 30, pause=1)
                assert await joining == expected


@pytest.mark.parametrize(
    ("joiner", "steps", "is_served"),
    [("founder", 99, False), ("founder", 100, True), ("late", 1, True)],
)
def test_a_founder_whose_model_came_late_waits_only_for_a_grown_state(joiner, steps, is_served):
    linked = SimpleNamespace(greeting=SimpleNamespace(offers_state=True))
    first = SimpleNamespace(worker="first", steps=steps, is_held_back=False)
    ledger, workers = SimpleNamespace(is_started=False, live=[first]), {"first": linked}
    donors = Donors(out := [])
    donors.follow(ledger, workers | {"founder": linked})
    ledger.is_started = True
    donors.follow(ledger, workers := workers | {"founder": linked, "late": linked})

    donors.find(joiner, ledger, workers)
    request, refusal = (
        (["first"], Forwarded(joiner, StateWanted())),
        ([joiner], Forwarded("", None)),
    )
    assert out == [request if is_served else refusal]
