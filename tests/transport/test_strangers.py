"""Whatever reaches a listener is refused and counted, and its real links go on."""

import random
import struct

import pytest
import zmq

from tests.transport.strangers import (
    DIAL,
    GARBAGE,
    TERABYTE,
    dealer,
    message_claiming,
    send_bytes,
    zmtp_frame_claiming,
)
from tests.transport.worlds import eventually, in_memory, on_sockets, read
from voidps.errors import PeerLostError
from voidps.transport.curve import Keys
from voidps.transport.packets import AcceptPacket, DataPacket, Ending, decode_packet


async def assert_refused(world, links, count):
    await eventually(lambda: world.master.refused >= count)
    links[0].send([b"unharmed"])
    assert await read(links[1]) == [b"unharmed"]
    assert world.master.refused == count


@on_sockets
async def test_bytes_that_are_not_zeromq(world):
    for secret, mechanism in (None, b"NULL"), ("secret", b"CURVE"):
        links = await world.pair(secret=secret)
        claim = zmtp_frame_claiming(TERABYTE, mechanism)
        for count, data in enumerate([GARBAGE, b"GET / HTTP/1.1\r\n\r\n", claim], 1):
            await send_bytes(world.address, data)
            await assert_refused(world, links, count)


@on_sockets
async def test_zeromq_messages_that_are_not_packets(world):
    links = await world.pair()
    strays = [[b""], [GARBAGE], [b"\1"] * 50, message_claiming(1).encode(), [bytes(5 << 20)]]
    for count, frames in enumerate(strays, 1):
        async with dealer(world.address, reconnect_ivl=-1) as socket:
            await socket.send_multipart(frames)
            await assert_refused(world, links, count)


@on_sockets
async def test_a_peer_that_breaks_the_rules_is_told_why(world):
    links = await world.pair()
    offences = {
        "claims 1000000000000 bytes": message_claiming(TERABYTE),
        "claims 4294967295 frames": DataPacket(0, 0, 0, False, struct.pack("<I", 2**32 - 1)),
        "out of order": DataPacket(5, 0, 0, False, b"x"),
        "out of range": DataPacket(0, 5, 0, False, b""),
        "out of place": DIAL,
    }
    for count, (complaint, packet) in enumerate(offences.items(), 1):
        async with dealer(world.address) as socket:
            await socket.send_multipart(DIAL.encode())
            assert isinstance(decode_packet(await socket.recv_multipart()), AcceptPacket)
            link = await world.master.accept()
            link.trust()
            await socket.send_multipart(packet.encode())
            assert complaint in decode_packet(await socket.recv_multipart()).reason
        with pytest.raises(PeerLostError, match=complaint):
            await link.receive()
        await assert_refused(world, links, count)


@on_sockets
async def test_credit_is_enforced(world):
    links = await world.pair(buffer_bytes=100)
    async with dealer(world.address) as socket:
        await socket.send_multipart(DIAL.encode())
        assert decode_packet(await socket.recv_multipart()).credit == 100
        await socket.send_multipart(DataPacket(0, 0, 0, False, bytes(101)).encode())
        assert "exceeds its credit" in decode_packet(await socket.recv_multipart()).reason
    await assert_refused(world, links, 1)


@on_sockets
async def test_another_version_is_told_ours(world):
    links = await world.pair()
    async with dealer(world.address) as socket:
        await socket.send(b"voidps\x01 and whatever comes then")
        ending, reason = decode_packet(await socket.recv_multipart())
    assert ending is Ending.REFUSED
    assert reason.startswith("it speaks protocol version 3, not 1. Install the same")
    await assert_refused(world, links, 1)


@on_sockets
async def test_the_listeners_public_key_is_not_enough(world):
    links = await world.pair(secret="secret")
    public, private = zmq.curve_keypair()
    known = zmq.curve_public(Keys.derive("secret").listener_secret)
    keys = {"curve_serverkey": known, "curve_publickey": public, "curve_secretkey": private}
    async with dealer(world.address, reconnect_ivl=-1, **keys):
        await assert_refused(world, links, 1)


@on_sockets
async def test_a_secret_hides_the_traffic(world):
    for secret in None, "secret":
        dialled, accepted = await world.pair(faulty=True, secret=secret)
        dialled.send([b"the model's weights"])
        await accepted.receive()
        assert (b"weights" in world.proxy.traffic) == (secret is None)
        await world.close()


@in_memory
async def test_no_packet_makes_an_endpoint_raise(world):
    links = await world.pair()
    endpoint, rng = world.master._endpoint, random.Random(0)
    deliver, hang_up = world.master.transmit, world.master.hang_up
    world.master.transmit = lambda route, frames: type(route) is int or deliver(route, frames)
    world.master.hang_up = lambda route, flush: type(route) is int or hang_up(route, flush)
    for route in range(2000):
        dial = DIAL._replace(link_id=rng.randbytes(8))
        data = DataPacket(0, 0, 1000, True, struct.pack("<IQQ", 2, 3, 0) + b"abc")
        for packet in dial, data:
            damaged = bytearray(packet.encode()[0])
            if rng.random() < 0.5:
                damaged[rng.randrange(len(damaged))] = rng.randrange(256)
            endpoint.on_packet(route, [damaged[: rng.choice([99] * 9 + [9])]], 0.0)
    assert world.master.refused > 500
    await assert_refused(world, links, world.master.refused)
