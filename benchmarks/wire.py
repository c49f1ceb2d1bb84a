"""A request and its reply, and 100 MB from node to node, each beside its peers.

Every contender is a server process and a client process on loopback. They take turns, and each
figure is the median of the rounds' medians.
"""

import asyncio
import multiprocessing
import socket
import statistics
import time
from dataclasses import dataclass

import numpy as np
import zmq.asyncio

from benchmarks import harness
from benchmarks.harness import sized
from benchmarks.ray_peer import call_with_ray
from voidps import BaseTrainer, NodeRole, TrainingMessage, VoidConfiguration, VoidParameterServer
from voidps.transport import LinkSettings, ZmqTransport

SMALL, BULK = 64, sized(100_000_000, 5_000_000)
REPEATS = {SMALL: sized(2000, 8), BULK: sized(12, 2)}
CHUNK_BYTES = 4 << 20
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

    async def serve(self, size, announce):
        async with node("127.0.0.1:0", NodeRole.MASTER) as master:
            announce(master.address)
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

    async def serve(self, size, announce):
        transport = await self.open()
        announce(await transport.listen("127.0.0.1:0"))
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

    async def serve(self, size, announce):
        router = zmq.asyncio.Context().socket(zmq.ROUTER)
        announce(f"127.0.0.1:{router.bind_to_random_port('tcp://127.0.0.1')}")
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

    async def serve(self, size, announce):
        peer = zmq.Context().socket(zmq.DEALER)
        peer.rcvhwm = 4
        announce(f"127.0.0.1:{peer.bind_to_random_port('tcp://127.0.0.1')}")
        while True:
            whole = np.empty(size, np.uint8).data
            for start in range(0, size, CHUNK_BYTES):
                whole[start : start + CHUNK_BYTES] = peer.recv(copy=False).buffer
            del whole
            peer.send(b"%d" % size)

    async def measure(self, address, size):
        peer = zmq.Context().socket(zmq.DEALER)
        peer.connect(f"tcp://{address}")

        async def call(data):
            for start in range(0, size, CHUNK_BYTES):
                peer.send(data[start : start + CHUNK_BYTES], copy=False)
            return int(peer.recv())

        return await median_seconds(call, size)


class PlainSocket:
    """`sendall`, and `recv_into` a new array for each message, as a node's caller gets."""

    def buffer(self, size):
        return np.empty(size, np.uint8).data

    async def serve(self, size, announce):
        listener = socket.create_server(("127.0.0.1", 0))
        announce(f"127.0.0.1:{listener.getsockname()[1]}")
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
    """The median seconds of a call, between two new processes."""
    fork, processes = multiprocessing.get_context("fork"), []

    def first_word_of(program):
        ours, theirs = fork.Pipe()
        processes.append(fork.Process(target=lambda: asyncio.run(program(theirs.send))))
        processes[-1].start()
        theirs.close()
        if not ours.poll(120):
            raise SystemExit(f"{contender.__name__} gave no answer")
        return ours.recv()

    async def measure(tell):
        tell(await contender().measure(address, size))

    try:
        address = first_word_of(lambda tell: contender().serve(size, tell))
        return first_word_of(measure)
    finally:
        for process in processes:
            process.kill()
            process.join()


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


def request(args):
    print(f"A request of {SMALL} bytes and its reply")
    times = compare([Nodes, Links, EncryptedLinks, ZmqEcho], SMALL, args.rounds)
    print(f"nodes / zmq.asyncio echo: {times['Nodes'] / times['ZmqEcho']:.2f}")


def request_beside_ray(args):
    times = compare([Nodes], SMALL, args.rounds, with_ray=True)
    print(f"nodes / Ray actor: {times['Nodes'] / times['Ray']:.2f}")


def bulk(args):
    print(f"{BULK / 1e6:g} MB one way")
    contenders = [Nodes, Links, EncryptedLinks, ZmqChunks, PlainSocket, PlainSocketOneBuffer]
    times = compare(contenders, BULK, args.rounds)
    for peer in "PlainSocket", "PlainSocketOneBuffer":
        print(f"rate, nodes / {peer}: {times[peer] / times['Nodes']:.2f}")


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--rounds", type=int, default=sized(3, 1))
    harness.run_rows(parser, {"request": request, "ray": request_beside_ray, "bulk": bulk})


if __name__ == "__main__":
    main()
