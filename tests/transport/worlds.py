"""The two networks behind one face, so that a test runs on both. Each run checks for leaks."""

import asyncio
import gc
import threading

import psutil
import pytest
import zmq

from tests.transport.proxy import Proxy
from voidps.transport import LinkSettings, MemoryNetwork, ZmqTransport, run_simulated


class World:
    def __init__(self):
        self.transports = []

    async def node(self, host, failure_timeout=60, buffer_bytes=64 << 20, secret=None):
        transport = self.transport(host)
        self.transports.append(transport)
        await transport.open(LinkSettings(failure_timeout, buffer_bytes, secret))
        return transport

    async def pair(self, faulty=False, trusted=True, **settings):
        """A link from "worker" to "master": its dialled end, then its accepted end."""
        self.master = await self.node("master", **settings)
        self.worker = await self.node("worker", **settings)
        self.address = await self.master.listen("127.0.0.1:0")
        address = await self.through_faults(self.address) if faulty else self.address
        dialled = await self.worker.connect(address, 60)
        accepted = await self.master.accept()
        if trusted:
            accepted.trust()
        return dialled, accepted

    async def play(self, story):
        try:
            await story(self)
        finally:
            await self.close()
        assert asyncio.all_tasks() == {asyncio.current_task()}

    async def close(self):
        for transport in self.transports:
            await transport.close()


class MemoryWorld(World):
    def __init__(self, seed=0):
        super().__init__()
        self.network = MemoryNetwork(seed, delay=0.001, jitter=0.001)
        self.transport = self.network.transport

    def run(self, story):
        run_simulated(self.play(story))

    async def through_faults(self, address):
        return address

    def cut(self):
        self.network.cut("worker")

    def go_silent(self):
        self.network.partition("worker")

    def heal(self):
        self.network.heal()

    @property
    def connections_cut(self):
        return self.network.counters["connections_cut"]


class ZmqWorld(World):
    proxy = None

    def transport(self, host):
        return ZmqTransport()

    def run(self, story):
        zmq.Frame(bytes(1 << 20), copy=False)  # starts pyzmq's own thread, which never ends
        before = self._resources()
        asyncio.run(self.play(story))
        if not self._resources() <= before:
            gc.collect()
            assert self._resources() <= before

    async def through_faults(self, address):
        self.proxy = Proxy(address)
        return await self.proxy.start()

    def cut(self):
        self.proxy.cut()

    def go_silent(self):
        self.proxy.swallowing = True

    def heal(self):
        self.proxy.swallowing = False

    @property
    def connections_cut(self):
        return self.proxy.connections_cut

    async def close(self):
        await super().close()
        if self.proxy:
            await self.proxy.close()

    def _resources(self):
        sockets = {(c.fd, c.laddr, c.raddr) for c in psutil.Process().net_connections("all")}
        return sockets | set(threading.enumerate())


def _runs_on(*worlds):
    def decorate(story):
        @pytest.mark.parametrize("world", worlds)
        def test(world):
            world().run(story)

        return test

    return decorate


on_both = _runs_on(MemoryWorld, ZmqWorld)
in_memory = _runs_on(MemoryWorld)
on_sockets = _runs_on(ZmqWorld)


async def read(link):
    return [bytes(frame) for frame in await link.receive()]


async def eventually(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.005)
