"""Links under faults, on virtual time, where every moment can be named."""

import asyncio
import random

import pytest

from tests.transport.worlds import MemoryWorld, in_memory, read
from voidps.errors import PeerLostError
from voidps.transport import DeadlockError, run_simulated


def now():
    return asyncio.get_running_loop().time()


@in_memory
async def test_a_lost_acknowledgement_repeats_nothing(world):
    dialled, accepted = await world.pair()
    await asyncio.sleep(1)
    world.network.delay, world.network.jitter = 0.1, 0
    dialled.send([b"one"])
    draining = asyncio.create_task(dialled.drain())
    assert await read(accepted) == [b"one"]
    await asyncio.sleep(0.001)
    assert dialled.queued_bytes
    world.cut()
    assert world.network.counters["packets_lost"]
    await draining
    dialled.send([b"two"])
    assert await read(accepted) == [b"two"]


@in_memory
async def test_messages_that_wait_share_a_packet(world):
    dialled, accepted = await world.pair()
    before = world.network.counters["packets"]
    for _ in range(5000):
        dialled.send([b"x"])
    for _ in range(5000):
        await accepted.receive()
    assert world.network.counters["packets"] - before < 250


@in_memory
async def test_an_idle_link_lives_on_the_shorter_timeouts_heartbeats(world):
    master = await world.node("master", failure_timeout=1)
    worker = await world.node("worker", failure_timeout=100)
    dialled = await worker.connect(await master.listen("master:0"), 5)
    await asyncio.sleep(200)
    dialled.send([b"still here"])
    assert await read(await master.accept()) == [b"still here"]
    assert world.network.counters["connections"] == 1


@in_memory
async def test_bulk_crosses_one_megabit_without_a_false_alarm(world):
    world.network.bandwidth = 125_000
    links = await world.pair(failure_timeout=1)
    for link in links:
        link.send([bytes(6_000_000)])
    for link in links:
        assert await read(link) == [bytes(6_000_000)]
    assert now() < 50
    assert world.network.counters["connections"] == 1


@pytest.mark.parametrize(
    "rates", [{"up": 125_000}, {"down": 125_000}, {"up": 5000, "down": 5000}, {"down": 2000}]
)
def test_a_link_whose_rate_drops_sharply_is_only_slow(rates):
    async def story(world):
        world.network.throttle("worker", 1e8, 1e8)
        links = await world.pair(failure_timeout=10)
        for size in (20_000_000, 4_000_000):
            for link in links:
                link.send([bytes(size)])
            if size == 4_000_000:
                world.network.throttle("worker", **rates)
            assert [len((await link.receive())[0]) for link in links] == [size, size]
        assert now() == pytest.approx(4_000_000 / min(rates.values()) + 6, rel=0.1)
        assert 1 < world.network.counters["connections"] < 4

    MemoryWorld().run(story)


@in_memory
async def test_the_connections_of_a_throttled_host_share_its_link(world):
    world.network.throttle("master", up=1e6)
    world.network.throttle("worker", down=1e5)
    slow, to_slow = await world.pair()
    fast = await (await world.node("other")).connect(world.address, 5)
    for link in (to_slow, await world.master.accept()):
        link.send([bytes(900_000)])
    await fast.receive()
    assert now() == pytest.approx(1, abs=0.05)
    await slow.receive()
    assert now() == pytest.approx(9, abs=0.1)


@in_memory
async def test_a_reader_may_stall_for_many_timeouts(world):
    dialled, accepted = await world.pair(failure_timeout=1, buffer_bytes=10_000)
    for _ in range(10):
        dialled.send([bytes(4000)])
    await asyncio.sleep(100)
    for _ in range(10):
        assert await read(accepted) == [bytes(4000)]
    assert 8000 < world.network.peak_unread_bytes <= 10_000
    assert world.network.peak_queued_bytes == 40_120


@in_memory
async def test_close_gives_up_on_a_peer_that_takes_nothing(world):
    dialled, _ = await world.pair(failure_timeout=10, buffer_bytes=10)
    for _ in range(3):
        dialled.send([bytes(100)])
    await dialled.close()
    assert 10 < now() < 13


@in_memory
async def test_a_short_partition_is_survived(world):
    dialled, accepted = await world.pair(failure_timeout=10)
    world.network.partition("worker", "master")
    dialled.send([b"held"])
    reading = asyncio.create_task(read(accepted))
    await asyncio.sleep(9)
    assert not reading.done()
    world.network.heal("master", "worker")
    assert await reading == [b"held"]
    assert world.network.counters["packets_held"]


@in_memory
async def test_a_frozen_node_sees_nothing_and_then_learns_that_it_was_dropped(world):
    dialled, accepted = await world.pair(failure_timeout=10)
    accepted.send([b"waiting"])
    await accepted.drain()
    world.network.freeze("worker")
    reading = asyncio.create_task(read(dialled))
    with pytest.raises(PeerLostError, match="silent for 10 s"):
        await accepted.receive()
    assert now() == pytest.approx(10, abs=0.1)
    await asyncio.sleep(50)
    assert not reading.done()
    world.network.thaw("worker")
    assert await reading == [b"waiting"]
    with pytest.raises(PeerLostError, match="heard nothing from this node"):
        await dialled.receive()
    assert now() == pytest.approx(60, abs=0.1)


@in_memory
async def test_nodes_that_were_all_frozen_carry_on(world):
    dialled, accepted = await world.pair(failure_timeout=10)
    for host in "master", "worker":
        world.network.freeze(host)
    await asyncio.sleep(1000)
    for host in "master", "worker":
        world.network.thaw(host)
        await asyncio.sleep(1)
    dialled.send([b"good morning"])
    assert await read(accepted) == [b"good morning"]


@in_memory
async def test_a_killed_node_says_nothing_hears_nothing_and_frees_its_port(world):
    dialled, accepted = await world.pair(failure_timeout=10)
    reading = asyncio.create_task(accepted.receive())
    world.network.kill("master")
    accepted.send([b"from beyond"])
    with pytest.raises(PeerLostError, match="silent for 10 s"):
        await dialled.receive()
    assert not reading.done()
    reading.cancel()
    await accepted.close()
    restarted = await world.node("master")
    dialling = asyncio.create_task(world.worker.connect(world.address, 60))
    await asyncio.sleep(3.03)
    await restarted.listen(world.address)
    listening = now()
    await dialling
    assert now() - listening < 0.11


async def chaos(world, rng, trace):
    """Traffic both ways under every fault that a link must survive."""
    network = world.network
    network.jitter, network.bandwidth = rng.random() / 10, rng.choice([1e5, 1e9])
    budget = rng.choice([1, 1000, 100_000])
    links = await world.pair(failure_timeout=30, buffer_bytes=budget)
    sizes = [0, 1, 100, 5000, 70_000]
    sent = [[rng.randbytes(rng.choice(sizes)) for _ in range(rng.randrange(3))] for _ in range(30)]

    async def talk(link):
        for message in sent:
            link.send(message)
            await (link.drain(budget) if rng.random() < 0.5 else asyncio.sleep(rng.random()))

    async def listen(link):
        for message in sent:
            assert await read(link) == message
            trace.append(now())
            await asyncio.sleep(rng.choice([0, 0, 0.5]))

    async def break_things():
        for _ in range(12):
            host = rng.choice(["master", "worker"])
            await asyncio.sleep(rng.choice([0.05, 0.15, 1]))
            rng.choice([network.cut, network.cut, network.partition, network.freeze])(host)
            await asyncio.sleep(rng.random())
            network.heal()
            network.thaw(host)

    await asyncio.gather(*map(talk, links), *map(listen, links), break_things())
    await links[0].close()
    with pytest.raises(PeerLostError):
        await links[1].receive()
    assert network.peak_unread_bytes < 2 * max(budget, 141_000)
    assert world.master.refused == world.worker.refused == 0


def run_chaos(seed):
    world, trace = MemoryWorld(seed), []
    try:
        world.run(lambda world: chaos(world, random.Random(seed), trace))
    except BaseException as error:
        error.add_note(f"replay it with run_chaos({seed})")
        raise
    return world.network.counters, trace


def test_links_survive_random_faults():
    counters = [run_chaos(seed)[0] for seed in range(60)]
    assert sum(counter["packets_lost"] > 0 for counter in counters) > 40
    assert sum(counter["packets_held"] > 0 for counter in counters) > 40


def test_a_seed_decides_everything():
    assert run_chaos(7) == run_chaos(7) != run_chaos(8)


def test_virtual_time_costs_nothing_and_runs_thread_work_in_the_loop():
    async def main():
        await asyncio.sleep(3600)
        with pytest.raises(ZeroDivisionError):
            await asyncio.to_thread(lambda: 1 / 0)
        return await asyncio.to_thread(now)  # a real thread would have no loop

    assert run_simulated(main()) == 3600


def test_a_stuck_simulation_says_who_waits():
    async def stuck():
        await asyncio.Event().wait()

    async def ticking():
        while True:
            await asyncio.sleep(1)

    with pytest.raises(DeadlockError, match=r"stuck:\d+ > Event\.wait"):
        run_simulated(stuck())
    with pytest.raises(DeadlockError, match="not done in 50 s"):
        run_simulated(ticking(), time_limit=50)
