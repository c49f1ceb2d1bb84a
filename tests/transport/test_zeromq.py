"""What only real sockets, threads and processes can show."""

import asyncio
import os
import signal
import socket
import sys
import time
import tracemalloc
from contextlib import asynccontextmanager

import numpy as np
import pytest

from tests.transport.worlds import eventually, on_sockets, read
from voidps.errors import PeerLostError

ECHO = """
import asyncio, os, sys
from voidps.transport import LinkSettings, ZmqTransport

async def main():
    transport = ZmqTransport()
    await transport.open(LinkSettings(60, 1 << 20))
    print(await transport.listen("127.0.0.1:0"), flush=True)
    link = await transport.accept()
    while message := await link.receive():
        if message[0] == b"fork and clean up":
            if not (child := os.fork()):
                link.send([b"from the child"])
                await transport.close()
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
        if message[0] == b"fork and stay":
            ready, tell = os.pipe()
            if not os.fork():
                os.write(tell, b"!")
                sys.stdin.read()
                os._exit(0)
            os.read(ready, 1)
        link.send(message)

asyncio.run(main())
"""


@asynccontextmanager
async def echo_process():
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", ECHO, stdin=pipe, stdout=pipe
    )
    try:
        yield process, (await process.stdout.readline()).decode().strip()
    finally:
        if process.returncode is None:
            process.kill()
        process.stdin.close()
        await process.communicate()


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


@on_sockets
async def test_a_blocked_loop_is_no_failure_and_traffic_goes_on(world):
    dialled, accepted = await world.pair(failure_timeout=2)
    dialled.send([b"there"])
    accepted.send(await accepted.receive())
    await dialled.receive()
    dialled.send([bytes(20 << 20)])
    time.sleep(3)
    deadline = time.monotonic() + 60
    while dialled.queued_bytes and time.monotonic() < deadline:
        time.sleep(0.01)
    assert dialled.queued_bytes == 0
    assert await read(accepted) == [bytes(20 << 20)]


@on_sockets
async def test_a_connection_that_dies_without_a_word_is_replaced(world):
    dialled, accepted = await world.pair(faulty=True, failure_timeout=8)
    world.go_silent()
    dialled.send([b"swallowed at first"])
    await eventually(lambda: b"swallowed" in world.proxy.traffic)
    accepted.send([b"and so is this"])
    await eventually(lambda: b"so is this" in world.proxy.traffic)
    world.heal()
    assert await read(accepted) == [b"swallowed at first"]
    assert await read(dialled) == [b"and so is this"]


@on_sockets
async def test_a_proxy_with_nothing_behind_it_is_not_a_wrong_secret(world):
    await world.pair(secret="secret")
    await world.master.close()
    with pytest.raises(PeerLostError, match="no answer"):
        await world.worker.connect(await world.through_faults(world.address), 0.8)


@pytest.mark.skipif(not has_ipv6(), reason="this machine has no IPv6 loopback")
@on_sockets
async def test_ipv6(world):
    master, worker = await world.node("master"), await world.node("worker")
    address = await master.listen("[::1]:0")
    assert address.startswith("[::1]:")
    await worker.connect(address, 60)
    assert (await master.accept()).address == "::1"


@on_sockets
async def test_a_name_that_appears_late_and_has_a_dead_address_first(world):
    master, worker = await world.node("master"), await world.node("worker")
    port = (await master.listen("localhost:0")).removeprefix("localhost:")
    answers = [socket.gaierror("not yet"), ["127.0.0.2", "127.0.0.1"]]

    def look_up(*_):
        answer = answers.pop(0) if len(answers) > 1 else answers[0]
        if isinstance(answer, Exception):
            raise answer
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", (host, 0)) for host in answer]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket, "getaddrinfo", look_up)
        patch.setattr("voidps.transport.zeromq._LOOKUP_EVERY", 0.1)
        link = await worker.connect(f"master:{port}", 60)
    assert link.address == f"master:{port}"


@on_sockets
async def test_a_large_message_is_not_copied_whole(world):
    dialled, accepted = await world.pair()
    array = np.arange(8_000_000)
    tracemalloc.start()
    dialled.send([array.data])
    (frame,) = await accepted.receive()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(np.frombuffer(frame, array.dtype), array)
    assert array.nbytes <= peak < array.nbytes + (4 << 20)


@on_sockets
async def test_a_forked_child_neither_harms_its_parent_nor_keeps_it_alive(world):
    worker = await world.node("worker")
    async with echo_process() as (process, address):
        link = await worker.connect(address, 60)
        for text in b"fork and clean up", b"fork and stay", b"still there":
            link.send([text])
            assert await read(link) == [text]
        process.kill()
        await eventually(lambda: process.returncode is not None)
        await (await world.node("restarted")).listen(address)
        with pytest.raises(PeerLostError, match="restarted"):
            async with asyncio.timeout(25):  # before a silent connection would be replaced
                await link.receive()


@on_sockets
async def test_a_stopped_process_goes_on_or_is_given_up(world):
    worker = await world.node("worker", failure_timeout=8)
    async with echo_process() as (process, address):
        link = await worker.connect(address, 60)
        os.kill(process.pid, signal.SIGSTOP)
        link.send([b"wake up"])
        await eventually(lambda: link.silence > 1)
        os.kill(process.pid, signal.SIGCONT)
        assert await read(link) == [b"wake up"]
        os.kill(process.pid, signal.SIGSTOP)
        with pytest.raises(PeerLostError, match="silent for 8 s: it is frozen"):
            await link.receive()


@on_sockets
async def test_a_failed_send_does_not_hide_what_the_peer_said_last(world):
    dialled, accepted = await world.pair(failure_timeout=5000)
    with world.master._lock:  # the master reads nothing meanwhile
        dialled.send([b"last words"])
        dialled.abort("farewell")
        for _ in range(1000):
            time.sleep(0.01)
            before = accepted.bytes_sent
            accepted.send([b"anyone there?"])
            if accepted.bytes_sent == before:
                break
        assert accepted.bytes_sent == before
    async with asyncio.timeout(10):
        assert await read(accepted) == [b"last words"]
        with pytest.raises(PeerLostError, match="farewell"):
            await accepted.receive()
