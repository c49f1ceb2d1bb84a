import asyncio

from tests.replica.jobs import add_ones, together, zeros


def behind(cluster, *relays, size=100, **keywords):
    """A worker for each of the relays, where None stands for the master."""
    addresses = [relay and relay.address for relay in relays]
    return together(
        *(
            cluster.model_server(zeros(size), rank, relay=address, **keywords)
            for rank, address in enumerate(addresses)
        )
    )


def relay_numbers(cluster):
    return [row.get("relay") for row in cluster.master.stats["workers"]]


async def all_add_ones(workers, steps, pause=0.0):
    await asyncio.gather(*(add_ones(worker, steps, pause) for worker in workers))
