"""A TCP proxy that holds every byte back for a while, for kernels without `tc netem`.

It adds delay and nothing else: TCP's own windows still see a short link.
"""

import asyncio
import contextlib
import socket
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def delaying_proxy(target: str, seconds: float) -> Iterator[str]:
    """The address of a proxy to `target`, on the same host. Each way takes `seconds` longer."""
    host, _, port = target.rpartition(":")
    listener = socket.create_server((host, 0))
    is_over = threading.Event()

    async def connected(reader, writer):
        with contextlib.suppress(OSError, asyncio.CancelledError), contextlib.closing(writer):
            far_reader, far_writer = await asyncio.open_connection(host, int(port))
            with contextlib.closing(far_writer):
                await asyncio.gather(
                    _forward(reader, far_writer, seconds), _forward(far_reader, writer, seconds)
                )

    async def serve():
        server = await asyncio.start_server(connected, sock=listener)
        await asyncio.to_thread(is_over.wait)
        server.close()

    thread = threading.Thread(target=lambda: asyncio.run(serve()))
    address = f"{host}:{listener.getsockname()[1]}"
    thread.start()
    try:
        yield address
    finally:
        is_over.set()
        thread.join()


async def _forward(reader, writer, seconds):
    loop = asyncio.get_running_loop()
    held = asyncio.Queue(1024)

    async def deliver():
        while True:
            due, data = await held.get()
            await asyncio.sleep(due - loop.time())
            if not data:
                return writer.close()
            writer.write(data)
            await writer.drain()

    async def take():
        while True:
            data = await reader.read(1 << 18)
            await held.put((loop.time() + seconds, data))
            if not data:
                return

    await asyncio.gather(take(), deliver())
