"""What transport/base.py promises, on both transports."""

import asyncio
import random
import weakref

import numpy as np
import pytest

from tests.transport.worlds import eventually, on_both, read
from voidps.errors import ConfigurationError, HandshakeError, PeerLostError
from voidps.transport import LinkSettings, endpoint


@on_both
async def test_frames_of_any_size_arrive_in_order_aligned_and_writable(world):
    dialled, accepted = await world.pair()
    rng = random.Random(0)
    shapes = [[], [0], [1, 0, 3], [65_535, 65_536, 65_537], [5 << 20, 1], [7] * 3000]
    messages = [[rng.randbytes(size) for size in sizes] for sizes in shapes]
    for sender, receiver in (dialled, accepted), (accepted, dialled):
        for message in messages:
            sender.send(message)
        for message in messages:
            frames = await receiver.receive()
            assert [bytes(frame) for frame in frames] == message
            assert not any(frame.readonly for frame in frames)
            assert all(np.frombuffer(f, np.uint8).ctypes.data % 16 == 0 for f in frames if f)
    assert dialled.address == world.address
    assert accepted.address in ("worker", "127.0.0.1")
    assert dialled.bytes_sent >= accepted.bytes_received > 5 << 20


@on_both
async def test_each_message_arrives_once_across_lost_connections(world):
    links = await world.pair(faulty=True, buffer_bytes=200_000)
    rng = random.Random(1)
    messages = [[rng.randbytes(rng.choice([5, 3000, 300_000]))] for _ in range(100)]

    async def take_all(link, cuts):
        for number, message in enumerate(messages):
            assert await read(link) == message
            if cuts and number % 20 == 10:
                world.cut()

    for link in links:
        for message in [*messages, [b"last"]]:
            link.send(message)
    await asyncio.gather(take_all(links[0], True), take_all(links[1], False))
    assert [await read(link) for link in links] == [[b"last"]] * 2
    assert world.connections_cut == 5
    assert links[0].bytes_sent > links[1].bytes_received


@on_both
async def test_a_slow_reader_holds_the_sender_back(world):
    dialled, accepted = await world.pair(buffer_bytes=100_000)
    for _ in range(100):
        dialled.send([bytes(10_000)])
    await dialled.drain(920_000)
    accepted.send([b"the other way is open"])
    assert await read(dialled) == [b"the other way is open"]
    assert accepted.bytes_received < 105_000
    assert dialled.queued_bytes > 895_000
    for _ in range(100):
        await accepted.receive()
    await dialled.drain()
    assert dialled.queued_bytes == 0


@on_both
async def test_an_empty_queue_admits_any_message(world):
    dialled, accepted = await world.pair(buffer_bytes=1)
    for _ in range(3):
        dialled.send([b"head", bytes(1 << 20)])
    for _ in range(3):
        assert await read(accepted) == [b"head", bytes(1 << 20)]


@on_both
async def test_acknowledgements_do_not_wait_for_a_heartbeat_when_it_matters(world):
    dialled, accepted = await world.pair(failure_timeout=5000)
    dialled.send([b"small"])
    async with asyncio.timeout(60):
        await dialled.drain()
    array = np.zeros(3_000_001, np.uint8)
    sent = weakref.ref(array)
    dialled.send([array.data])
    del array
    await accepted.receive()
    received = weakref.ref((await accepted.receive())[0].obj)
    await eventually(lambda: sent() is None and received() is None)


@on_both
async def test_a_small_message_costs_one_small_packet(world):
    dialled, accepted = await world.pair(failure_timeout=5000)
    dialled.send([])  # with this, the credit that trust gave is announced
    await accepted.receive()
    before = dialled.bytes_sent + accepted.bytes_sent
    for _ in range(20):
        for sender, receiver in (dialled, accepted), (accepted, dialled):
            sender.send([bytes(60), bytes(3000)])
            await receiver.receive()
    assert dialled.bytes_sent + accepted.bytes_sent - before == 40 * (3060 + 41)


@on_both
async def test_close_delivers_the_queue_and_says_goodbye(world):
    dialled, accepted = await world.pair(failure_timeout=5000)
    dialled.send([bytes(6 << 20)])
    dialled.send([b"last"])
    await dialled.close()
    await world.worker.close()
    assert await read(accepted) == [bytes(6 << 20)]
    assert await read(accepted) == [b"last"]
    for _ in range(2):
        with pytest.raises(PeerLostError, match="closed the link"):
            await accepted.receive()
    accepted.send([b"dropped"])
    assert accepted.queued_bytes == 0
    await accepted.close()


@on_both
async def test_both_ends_may_close_at_once(world):
    links = await world.pair(failure_timeout=5000)
    for link in links:
        link.send([b"bye"])
    async with asyncio.timeout(60):
        await asyncio.gather(*(link.close() for link in links))
    # The first to have said goodbye may miss the other's message, but not the reverse.
    assert [b"bye"] in await asyncio.gather(*map(read, links), return_exceptions=True)


@on_both
async def test_an_abort_tells_the_peer_why(world):
    dialled, accepted = await world.pair(failure_timeout=5000)
    accepted.send([b"first"])
    accepted.abort("the rank is taken")
    assert await read(dialled) == [b"first"]
    with pytest.raises(PeerLostError, match="the rank is taken"):
        await dialled.receive()


@on_both
async def test_closing_a_transport_ends_every_wait_on_both_sides(world):
    dialled, accepted = await world.pair(failure_timeout=5000, buffer_bytes=10)
    for _ in range(3):
        accepted.send([bytes(100)])
    waits = [accepted.receive(), world.master.accept(), accepted.drain()]
    tasks = [asyncio.create_task(wait) for wait in waits]
    await asyncio.sleep(0)
    await world.master.close()
    results = await asyncio.gather(*tasks, return_exceptions=True)
    assert [type(result) for result in results] == [PeerLostError, PeerLostError, type(None)]
    with pytest.raises(PeerLostError, match="shut down"):
        while True:
            await dialled.receive()
    with pytest.raises(PeerLostError, match="closed"):
        await world.master.connect(world.address, 1)
    with pytest.raises(ConfigurationError, match="once"):
        await world.master.open(LinkSettings(1, 1))


@on_both
async def test_silence_ends_the_link_at_both_ends(world):
    links = await world.pair(faulty=True, failure_timeout=2)
    world.go_silent()
    for link in links:
        with pytest.raises(PeerLostError, match="silent for 2 s"):
            await link.receive()
        assert link.silence >= 1.999


@on_both
async def test_a_link_to_a_restarted_listener_dies_at_once(world):
    dialled, _ = await world.pair(faulty=True, failure_timeout=5000)
    world.go_silent()  # so that the goodbye is lost
    await world.master.close()
    await (await world.node("master")).listen(world.address)
    world.cut()
    world.heal()
    with pytest.raises(PeerLostError, match="restarted"):
        async with asyncio.timeout(60):
            await dialled.receive()


@on_both
async def test_connect_waits_for_a_late_listener_and_names_an_absent_one(world):
    await world.pair()
    await world.master.close()
    with pytest.raises(PeerLostError, match=rf"{world.address} in 0\.3 s"):
        await world.worker.connect(world.address, 0.3)
    dialling = asyncio.create_task(world.worker.connect(world.address, 60))
    late = await world.node("late")
    await late.listen(world.address)
    (await dialling).send([b"hello"])
    assert await read(await late.accept()) == [b"hello"]


@on_both
async def test_a_taken_port_is_named(world):
    await world.pair()
    with pytest.raises(ConfigurationError, match=f"{world.address}: Address already in use"):
        await world.worker.listen(world.address)
    with pytest.raises(ConfigurationError, match="not host:port"):
        await world.worker.connect("7070", 1)


@on_both
async def test_cancelling_loses_nothing(world):
    dialled, accepted = await world.pair()
    got = []
    for number in range(200):
        dialled.send([bytes([number])])
        reading = asyncio.create_task(read(accepted))
        for _ in range(number % 4):
            await asyncio.sleep(0)
        reading.cancel()
        got += [r for r in await asyncio.gather(reading, return_exceptions=True) if type(r) is list]
    got += [await read(accepted) for _ in range(200 - len(got))]
    assert got == [[bytes([number])] for number in range(200)]


@on_both
async def test_cancelling_connect_or_close_leaks_nothing(world):
    await world.pair()
    for turns in range(1, 6):
        node = await world.node("other")
        for call in node.connect(world.address, 60), node.close():
            task = asyncio.create_task(call)
            for _ in range(turns):
                await asyncio.sleep(0)
            task.cancel()
            await asyncio.wait([task])
            assert task.cancelled() or task.exception() is None


@on_both
async def test_a_full_queue_does_not_starve_the_loop(world):
    dialled, accepted = await world.pair()
    for _ in range(1000):
        dialled.send([b"x"])
    await dialled.drain()
    other = asyncio.create_task(asyncio.sleep(0))
    for _ in range(1000):
        await accepted.receive()
    assert other.done()


@on_both
async def test_an_untrusted_peer_may_not_send_much(world):
    dialled, accepted = await world.pair(trusted=False)
    dialled.send([b"hello"])
    dialled.send([bytes(9 << 20)])
    assert await read(accepted) == [b"hello"]
    for link in accepted, dialled:
        with pytest.raises(PeerLostError, match="over the limit"):
            await link.receive()
    assert world.master.refused == 1


@on_both
async def test_secrets_must_match(world):
    dialled, accepted = await world.pair(secret="pâté")
    for secret, complaint in ("other", "different secret"), (None, "asks for a secret"):
        stranger = await world.node("stranger", secret=secret)
        before = world.master.refused
        with pytest.raises(HandshakeError, match=f"{world.address} .*{complaint}"):
            await stranger.connect(world.address, 60)
        await eventually(lambda before=before: world.master.refused > before)
    with pytest.raises(HandshakeError, match="has no secret"):
        await world.worker.connect(await stranger.listen("127.0.0.1:0"), 60)
    dialled.send([b"unharmed"])
    assert await read(accepted) == [b"unharmed"]


@on_both
async def test_peers_are_limited(world):
    dialled, accepted = await world.pair()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(endpoint, "MAX_PEERS", 1)
        with pytest.raises(HandshakeError, match="1 peers already"):
            await world.worker.connect(world.address, 60)
        await dialled.close()
        with pytest.raises(PeerLostError):
            await accepted.receive()
        await world.worker.connect(world.address, 60)
    assert world.master.refused == 1
