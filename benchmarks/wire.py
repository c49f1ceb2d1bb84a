"""A request and its reply, and 100 MB from node to node, each beside its peers.

    python -m benchmarks.wire [request] [bulk] [--no-ray]

Every contender is a server process and a client process on loopback. They take turns, and each
figure is the median of the rounds' medians.
"""

import argparse
import asyncio
import json
import socket
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass

import numpy as np
import zmq.asyncio

from benchmarks.ray_peer import ROOT, call_with_ray
from voidps.config import VoidConfiguration
from voidps.node import BaseTrainer, NodeRole, VoidParameterServer
from voidps.transport import LinkSettings, ZmqTransport
from voidps.transport.packets import MAX_CHUNK_BYTES
from voidps.wire import TrainingMessage

SMALL, BULK = 64, 100_000_000
REPEATS = {SMALL: 2000, BULK: 12}
SECRET = "a benchmark's secret"


@dataclass(frozen=True)
class Payload(TrainingMessage):
    data: np.ndarray


async def median_seconds(call, size):
    """Times calls that carry `size` bytes and are answered with their count."""
    data = np.random.default_rng(0).integers(0, 256, size, np.uint8)
    seconds = []
    for _ in range(REPEATS[size]):
        start = time.perf_counter()
        answer = await call(data)
        seconds.append(time.perf_counter() - start)
        if answer != size:
            raise RuntimeError(f"sent {size} bytes, but {answer} arrived")
    return statistics.median(seconds[len(seconds) // 4 :])


class Counter(BaseTrainer):
    target_message_class = Payload

    async def pick_training(self, message):
        await self.finish_training(message, reply=message.data.nbytes)


def node(address, role):
    config = VoidConfiguration(master=address, workers=1, drivers={f"{__name__}:Counter": {}})
    return VoidParameterServer(config, role)


class Nodes:
    """`VoidParameterServer.request`, from a worker to a driver on the master."""

    async def serve(self, size):
        async with node("127.0.0.1:0", NodeRole.MASTER) as master:
            print(master.address, flush=True)
            await master.finish()

    async def measure(self, address, size):
        async with node(address, NodeRole.WORKER) as worker:
            return await median_seconds(lambda data: worker.request(Payload(data)), size)


class Links:
    """The transport alone."""

    secret = None

    async def open(self):
        transport = ZmqTransport()
        await transport.open(LinkSettings(10, 64 << 20, self.secret))
        return transport

    async def serve(self, size):
        transport = await self.open()
        print(await transport.listen("127.0.0.1:0"), flush=True)
        link = await transport.accept()
        link.trust()
        link.send([])
        while True:
            link.send([b"%d" % len((await link.receive())[0])])

    async def measure(self, address, size):
        link = await (await self.open()).connect(address, 10)
        await link.receive()

        async def call(data):
            link.send([data.data])
            return int((await link.receive())[0])

        return await median_seconds(call, size)


class EncryptedLinks(Links):
    secret = SECRET


class ZmqEcho:
    """A bare `zmq.asyncio` echo, from DEALER to ROUTER."""

    async def serve(self, size):
        router = zmq.asyncio.Context().socket(zmq.ROUTER)
        print(f"127.0.0.1:{router.bind_to_random_port('tcp://127.0.0.1')}", flush=True)
        while True:
            await router.send_multipart(await router.recv_multipart())

    async def measure(self, address, size):
        dealer = zmq.asyncio.Context().socket(zmq.DEALER)
        dealer.connect(f"tcp://{address}")

        async def call(data):
            await dealer.send(data)
            return len(await dealer.recv())

        return await median_seconds(call, size)


class ZmqChunks:
    """Bare pyzmq, with no links: blocking sockets, uncopied chunks, and one copy to join them."""

    async def serve(self, size):
        peer = zmq.Context().socket(zmq.DEALER)
        peer.rcvhwm = 4
        print(f"127.0.0.1:{peer.bind_to_random_port('tcp://127.0.0.1')}", flush=True)
        while True:
            whole = np.empty(size, np.uint8).data
            for start in range(0, size, MAX_CHUNK_BYTES):
                whole[start : start + MAX_CHUNK_BYTES] = peer.recv(copy=False).buffer
            del whole
            peer.send(b"%d" % size)

    async def measure(self, address, size):
        peer = zmq.Context().socket(zmq.DEALER)
        peer.connect(f"tcp://{address}")

        async def call(data):
            for start in range(0, size, MAX_CHUNK_BYTES):
                peer.send(data[start : start + MAX_CHUNK_BYTES], copy=False)
            return int(peer.recv())

        return await median_seconds(call, size)


class PlainSocket:
    """`sendall`, and `recv_into` a new array for each message, as a node's caller gets."""

    def buffer(self, size):
        return np.empty(size, np.uint8).data

    async def serve(self, size):
        listener = socket.create_server(("127.0.0.1", 0))
        print(f"127.0.0.1:{listener.getsockname()[1]}", flush=True)
        connection, _ = listener.accept()
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        while True:
            gap = self.buffer(size)
            while gap:
                count = connection.recv_into(gap)
                if not count:
                    return
                gap = gap[count:]
            del gap
            connection.sendall(b"%d" % size)

    async def measure(self, address, size):
        connection = socket.create_connection(address.split(":"))
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)

        async def call(data):
            connection.sendall(data)
            return int(connection.recv(64))

        return await median_seconds(call, size)


class PlainSocketOneBuffer(PlainSocket):
    """The same, but each message overwrites the last, so that no page is new."""

    kept = None

    def buffer(self, size):
        self.kept = self.kept or super().buffer(size)
        return self.kept


def ray_actor(size):
    import ray

    @ray.remote
    class Actor:
        def count(self, data):
            return data.nbytes

    actor = Actor.remote()

    async def call(data):
        return ray.get(actor.count.remote(data))

    return asyncio.run(median_seconds(call, size))


def run_pair(contender, size):
    command = [sys.executable, "-m", "benchmarks.wire", "--child", contender.__name__, str(size)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=ROOT) as server:
        try:
            address = server.stdout.readline().strip()
            return json.loads(subprocess.check_output([*command, address], timeout=120, cwd=ROOT))
        finally:
            server.kill()


def compare(contenders, size, rounds, with_ray=False):
    times = {}
    for _ in range(rounds):
        for contender in contenders:
            times.setdefault(contender.__name__, []).append(run_pair(contender, size))
        if with_ray:
            times.setdefault("Ray", []).append(call_with_ray("benchmarks.wire:ray_actor", size))
    for name, seconds in times.items():
        each = " ".join(f"{1e3 * value:.3f}" for value in seconds)
        print(f"  {name:22} {1e3 * statistics.median(seconds):9.3f} ms   ({each})")
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def requests(rounds, with_ray):
    print(f"A request of {SMALL} bytes and its reply")
    times = compare([Nodes, Links, EncryptedLinks, ZmqEcho], SMALL, rounds, with_ray)
    print(f"nodes / zmq.asyncio echo: {times['Nodes'] / times['ZmqEcho']:.2f} (target: at most 3)")
    if with_ray:
        print(f"nodes / Ray actor: {times['Nodes'] / times['Ray']:.2f} (target: below 1)")


def bulk(rounds):
    print(f"{BULK / 1e6:g} MB one way")
    contenders = [Nodes, Links, EncryptedLinks, ZmqChunks, PlainSocket, PlainSocketOneBuffer]
    times = compare(contenders, BULK, rounds)
    for peer in "PlainSocket", "PlainSocketOneBuffer":
        print(f"rate, nodes / {peer}: {times[peer] / times['Nodes']:.2f} (target: at least 0.9)")


async def child(name, size, address=None):
    contender = globals()[name]()
    if address is None:
        await contender.serve(int(size))
    else:
        print(await contender.measure(address, int(size)))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="request|bulk", default=["request", "bulk"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-ray", action="store_true")
    parser.add_argument("--child", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        asyncio.run(child(*options.child))
        return
    if "request" in options.parts:
        requests(options.rounds, not options.no_ray)
    if "bulk" in options.parts:
        bulk(options.rounds)


if __name__ == "__main__":
    main()
