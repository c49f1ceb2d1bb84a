"""A TCP proxy on loopback that can lose what passes through it."""

import asyncio
from contextlib import suppress

from voidps.config import Address


class Proxy:
    def __init__(self, target):
        self.target = Address.parse(target)
        self.connections_cut = 0
        self.traffic = bytearray()  # its first megabyte
        self.swallowing = False
        self._writers = []
        self._tasks = []

    async def start(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        return f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    def cut(self):
        """Reset every connection, with whatever it still holds."""
        writers, self._writers = self._writers, []
        self.connections_cut += len(writers) // 2
        for writer in writers:
            writer.transport.abort()

    async def close(self):
        self._server.close()
        for _ in range(5):  # a connection that was just accepted takes a few turns to appear
            await asyncio.sleep(0)
        while not all(task.done() for task in self._tasks):
            self.cut()
            await asyncio.wait(self._tasks, timeout=0.05)

    async def _serve(self, reader, writer):
        self._tasks.append(asyncio.current_task())
        try:
            far_reader, far_writer = await asyncio.open_connection(
                self.target.host, self.target.port
            )
        except OSError:
            writer.transport.abort()
            return
        self._writers += [writer, far_writer]
        await asyncio.gather(self._pass(reader, far_writer), self._pass(far_reader, writer))

    async def _pass(self, reader, writer):
        damaged = False  # a connection with a hole in it can carry nothing more
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                if len(self.traffic) < 1 << 20:
                    self.traffic += data
                damaged |= self.swallowing
                if not damaged:
                    writer.write(data)
                    await writer.drain()
        writer.close()
