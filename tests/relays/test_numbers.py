import asyncio

from tests.replica.jobs import EXACT
from tests.simulated import simulated
from voidps.testing import Cluster


@simulated
async def test_a_restarted_relay_has_its_number_before_its_predecessor_is_missed():
    def serving():
        rows = cluster.master.stats["relays"]
        return [(row["rank"], row["address"]) for row in rows if row["state"] == "serving"]

    async with Cluster(drivers=EXACT, failure_timeout=60) as cluster:
        first = await cluster.relay(rank=3)
        await asyncio.sleep(1)
        cluster.network.kill("relay-0")
        await cluster.relay(rank=3, relay=first.address)
        elsewhere = await cluster.relay(rank=3)
        await asyncio.sleep(1)
        assert serving() == [(0, elsewhere.address), (3, first.address)]
