"""A master in a process of its own serves a worker while everything else is turned away."""

import asyncio
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import msgpack
import psutil
import pytest

from tests.transport.counting_job import Count, configuration
from tests.transport.strangers import (
    DIAL,
    GARBAGE,
    TERABYTE,
    dealer,
    message_claiming,
    send_bytes,
    zmtp_frame_claiming,
)
from voidps.errors import HandshakeError, PeerLostError
from voidps.node import JobControl, NodeRole, VoidParameterServer
from voidps.transport import LinkSettings, ZmqTransport
from voidps.wire import PROTOCOL_VERSION

ROOT = Path(__file__).parents[2]


@asynccontextmanager
async def master_process():
    process = await asyncio.create_subprocess_exec(
        sys.executable,
        "-m",
        "tests.transport.counting_job",
        cwd=ROOT,
        stdout=asyncio.subprocess.PIPE,
    )
    try:
        yield process, (await process.stdout.readline()).decode().strip()
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.communicate()


@asynccontextmanager
async def link_to(address, secret):
    transport = ZmqTransport()
    await transport.open(LinkSettings(60, 1 << 20, secret))
    try:
        yield await transport.connect(address, 60)
    finally:
        await transport.close()


async def wrong_secret(address, secret):
    with pytest.raises(HandshakeError, match="secret"):
        async with link_to(address, "a guess"):
            pass


async def garbage(address, secret):
    await send_bytes(address, GARBAGE)


async def terabyte_zeromq_frame(address, secret):
    await send_bytes(address, zmtp_frame_claiming(TERABYTE, b"CURVE" if secret else b"NULL"))


async def terabyte_array(address, secret):
    greetings = {"w": [2, ["|u1", TERABYTE]]}
    hello = [".Hello", ["id", "worker", None, "", False, 0, {}, greetings]]
    async with link_to(address, secret) as link:
        link.send([msgpack.packb([PROTOCOL_VERSION, hello]), b"x"])
        with pytest.raises(PeerLostError):
            while True:
                await link.receive()


async def terabyte_message_or_no_secret(address, secret):
    if secret:
        with pytest.raises(HandshakeError, match="asks for a secret"):
            async with link_to(address, None):
                pass
        return
    async with dealer(address) as socket:
        for packet in DIAL, message_claiming(TERABYTE):
            await socket.send_multipart(packet.encode())
            await socket.recv_multipart()


VISITS = wrong_secret, garbage, terabyte_zeromq_frame, terabyte_array, terabyte_message_or_no_secret


@pytest.mark.parametrize("secret", ["the job's secret", None])
async def test_strangers_are_refused_and_counted_and_the_job_finishes(secret, monkeypatch):
    monkeypatch.delenv("VOIDPS_SECRET", raising=False)
    if secret:
        monkeypatch.setenv("VOIDPS_SECRET", secret)
    async with master_process() as (process, address):
        config = configuration(address)
        async with (
            VoidParameterServer(config, NodeRole.WORKER) as worker,
            JobControl(config) as job,
        ):

            async def refused():
                return (await job.status())["master"]["refused"]

            assert await refused() == 0
            memory = psutil.Process(process.pid).memory_info()
            for count, visit in enumerate([*VISITS, *[garbage] * 200], 1):
                before = await refused()
                _, reply = await asyncio.gather(visit(address, secret), worker.request(Count()))
                assert reply == count
                async with asyncio.timeout(30):
                    while await refused() == before:
                        await asyncio.sleep(0.001)
            after = psutil.Process(process.pid).memory_info()
            assert after.rss - memory.rss < 8 << 20  # the garbage alone is 20 MB
            assert after.vms - memory.vms < 1 << 30
            await worker.finish()
        assert await process.stdout.readline() == b"finished\n"
