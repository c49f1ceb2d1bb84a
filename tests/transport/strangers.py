"""Clients that do not belong, for a listener on loopback that the caller has started."""

import asyncio
import random
import struct
from contextlib import asynccontextmanager, suppress

import zmq
import zmq.asyncio

from voidps.config import Address
from voidps.transport.packets import NO_TOKEN, DataPacket, DialPacket

TERABYTE = 10**12
GARBAGE = random.Random(0).randbytes(100_000)
DIAL = DialPacket(b"stranger", NO_TOKEN, 1, 60.0, 0, 1000)

_ZMTP_GREETING = b"\xff" + bytes(8) + b"\x7f\3\0"


def zmtp_frame_claiming(size, mechanism):
    return _ZMTP_GREETING + mechanism.ljust(52, b"\0") + b"\6" + size.to_bytes(8, "big")


def message_claiming(size):
    return DataPacket(0, 0, 1000, False, struct.pack("<IQ", 1, size))


async def send_bytes(address, data):
    """Write to a plain TCP connection, and wait for the listener to close it."""
    target = Address.parse(address)
    reader, writer = await asyncio.open_connection(target.host, target.port)
    with suppress(ConnectionError):
        writer.write(data)
        await reader.read()
    writer.transport.abort()


@asynccontextmanager
async def dealer(address, **options):
    with zmq.asyncio.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.linger = 0
        for name, value in options.items():
            setattr(socket, name, value)
        socket.connect(f"tcp://{address}")
        yield socket
