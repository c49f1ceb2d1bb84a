"""The private thread that serves a transport's ZeroMQ sockets, and the lock that shares them.

Whoever holds the lock may use the sockets, so a caller sends without waking the thread. A socket's
descriptor is edge-triggered and any use of the socket can swallow an edge, so every socket that
was used stays `pending` until it has been seen to have nothing to read.

The caller's loop watches the sockets too, which saves a change of thread for every message. While
it does, the thread stands by; it takes over within milliseconds when the loop is busy or blocked.
"""

import asyncio
import selectors
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import zmq

from voidps.transport.endpoint import Endpoint

Socket = zmq.Socket[bytes]

_EVENTS, _POLLIN = int(zmq.EVENTS), int(zmq.POLLIN)
_READING_PER_SOCKET = 0.001  # seconds; then the others, and whoever waits for the lock, get a turn
_LONGEST_SLEEP = 60.0
_STAND_BY = 0.005


def is_readable(zmq_socket: Socket) -> bool:
    return not zmq_socket.closed and bool(zmq_socket.get(_EVENTS) & _POLLIN)  # type: ignore[operator]


class Pump:
    """`with pump:` holds the lock."""

    def __init__(self, endpoint: Endpoint, on_crash: Callable[[Exception], None]) -> None:
        self.context: zmq.Context[Socket] = zmq.Context()
        self._endpoint = endpoint
        self._on_crash = on_crash
        self._loop = asyncio.get_running_loop()
        self._lock = threading.RLock()
        self._depth = 0
        self._selector = selectors.DefaultSelector()
        self._bell, self._bell_push = socket.socketpair()
        self._bell_push.setblocking(False)
        self._bell_selector = selectors.DefaultSelector()
        for selector in self._selector, self._bell_selector:
            selector.register(self._bell, selectors.EVENT_READ)
        self._loop_selector = selectors.DefaultSelector()
        self._loop_descriptor: int | None = None
        self._loop_is_serving = False
        if hasattr(self._loop_selector, "fileno"):  # epoll and kqueue can be watched in turn
            self._loop_descriptor = descriptor = self._loop_selector.fileno()
            self._loop.add_reader(descriptor, self._serve_in_loop)
        self._readers: dict[Socket, tuple[int, Callable[[], None]]] = {}
        self._pending: dict[Socket, None] = {}
        self._to_wake: list[asyncio.Future[None]] = []
        self._stopping = False
        self._stopped = asyncio.Event()
        self._thread = threading.Thread(target=self._run, name="voidps-links", daemon=True)
        self._thread.start()

    def __enter__(self) -> None:
        self._lock.acquire()
        self._depth += 1

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        try:
            if not self._depth and (self._pending or self._to_wake):
                self._settle()
        finally:
            self._lock.release()

    def watch(self, zmq_socket: Socket, read_one: Callable[[], None]) -> None:
        descriptor = zmq_socket.fileno()
        self._readers[zmq_socket] = descriptor, read_one
        for selector in self._selector, self._loop_selector:
            selector.register(descriptor, selectors.EVENT_READ, zmq_socket)
        self.used(zmq_socket)

    def close_socket(self, zmq_socket: Socket, linger: float = 0) -> None:
        if reader := self._readers.pop(zmq_socket, None):
            self._selector.unregister(reader[0])
            self._loop_selector.unregister(reader[0])
        self._pending.pop(zmq_socket, None)
        zmq_socket.close(int(linger * 1000))

    def used(self, zmq_socket: Socket) -> None:
        self._pending[zmq_socket] = None

    def wake(self, future: asyncio.Future[None]) -> None:
        """Complete the future once the lock is let go, so that its task does not run into it."""
        self._to_wake.append(future)

    def ring(self) -> None:
        """Make the thread look at its sockets and its deadline again."""
        if threading.current_thread() is not self._thread:
            with suppress(OSError):  # it is ringing already, or has stopped
                self._bell_push.send(b"\0")

    def stop(self) -> None:
        self._stopping = True
        self.ring()

    async def join(self) -> None:
        await self._stopped.wait()
        self._thread.join()

    def _settle(self) -> None:
        """A caller is letting the lock go."""
        for zmq_socket in list(self._pending):
            if is_readable(zmq_socket):
                self.ring()
            else:
                del self._pending[zmq_socket]
        if self._to_wake:
            futures, self._to_wake = self._to_wake, []
            _complete(futures)

    def _serve_in_loop(self) -> None:
        self._loop_is_serving = True
        with self:
            try:
                self._read(self._loop_selector.select(0))
            except Exception as error:
                self._on_crash(error)
                raise

    def _complete_in_loop(self, futures: list[asyncio.Future[None]]) -> None:
        self._loop_is_serving = True
        _complete(futures)

    def _run(self) -> None:
        try:
            while not self._stopping:
                self._turn()
        except Exception as error:
            self._depth += 1
            self._on_crash(error)
            self._call_in_loop(_complete, self._to_wake)
            raise
        finally:
            self._release_everything()

    def _turn(self) -> None:
        while self._loop_is_serving and self._idle_time() > _STAND_BY:
            self._loop_is_serving = False
            if self._bell_selector.select(_STAND_BY):
                break
        events = self._selector.select(self._idle_time())
        with self._lock:
            self._depth += 1
            try:
                self._read(events)
                if (now := time.monotonic()) >= self._endpoint.deadline:
                    self._endpoint.tick(now)
            finally:
                self._depth -= 1
            futures, self._to_wake = self._to_wake, []
        if futures:
            self._call_in_loop(self._complete_in_loop, futures)

    def _idle_time(self) -> float:
        until_deadline = self._endpoint.deadline - time.monotonic()
        return 0 if self._pending else min(until_deadline, _LONGEST_SLEEP)

    def _read(self, events: list[tuple[selectors.SelectorKey, int]]) -> None:
        for key, _ in events:
            if key.data is None:
                self._bell.recv(4096)
            elif key.data in self._readers:
                self._pending[key.data] = None
        for zmq_socket in list(self._pending):
            until = time.monotonic() + _READING_PER_SOCKET
            while is_readable(zmq_socket):
                self._readers[zmq_socket][1]()
                if time.monotonic() > until:
                    break
            else:
                self._pending.pop(zmq_socket, None)

    def _release_everything(self) -> None:
        with self._lock:
            for zmq_socket in list(self._readers):
                self.close_socket(zmq_socket)
        self.context.term()  # waits for last packets to leave, and for the port to be free
        for resource in self._selector, self._bell_selector, self._bell, self._bell_push:
            resource.close()
        self._call_in_loop(self._finish)

    def _finish(self) -> None:
        if self._loop_descriptor is not None:
            self._loop.remove_reader(self._loop_descriptor)
        self._loop_selector.close()
        self._stopped.set()

    def _call_in_loop(self, function: Callable[..., None], *arguments: object) -> None:
        with suppress(RuntimeError):  # the loop is closed, so nobody waits
            self._loop.call_soon_threadsafe(function, *arguments)


def _complete(futures: list[asyncio.Future[None]]) -> None:
    for future in futures:
        if not future.done():
            future.set_result(None)
