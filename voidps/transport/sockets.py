"""The ZeroMQ sockets under an endpoint. Everything here runs with the pump's lock held."""

import ipaddress
import time
import uuid
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import zmq
from zmq.utils.monitor import parse_monitor_message

from voidps.config import Address
from voidps.transport.base import Buffer
from voidps.transport.curve import Keys, equip_dialler, guard_listener, zap_reply
from voidps.transport.endpoint import Endpoint
from voidps.transport.packets import MAX_PACKET_BYTES
from voidps.transport.pump import Pump, Socket, is_readable

_END_LINGER = 1.0
# Sending without a copy goes through a thread of pyzmq's, which pays only from this size.
_UNCOPIED_BYTES = 1 << 20
_NOBLOCK = int(zmq.NOBLOCK)
_MORE = int(zmq.NOBLOCK | zmq.SNDMORE)
_MOST_FRAMES_KEPT = 3  # one more than a packet has


class _Socket:
    def __init__(self, pump: Pump, endpoint: Endpoint, kind: int, address: Address) -> None:
        self._pump, self._endpoint = pump, endpoint
        self._monitor: Socket | None = None
        self._socket = socket = pump.context.socket(kind)
        socket.linger = 0
        socket.ipv6 = ":" in address.host
        socket.maxmsgsize = MAX_PACKET_BYTES
        socket.sndhwm = 4096  # never reached by a peer that reads: links bound their packets
        socket.rcvhwm = 32  # bounds a peer that ignores its credit
        if ipaddress.ip_address(address.host).is_loopback:
            # With no delay to cover, small kernel buffers are faster: they stay in the cache.
            # Other connections keep the kernel's own tuning, which grows with their delay.
            socket.sndbuf = socket.rcvbuf = 1 << 20

    def close(self, flush: bool) -> None:
        if self._monitor is not None:
            self._socket.monitor(None, 0)
            self._pump.close_socket(self._monitor)
        self._pump.close_socket(self._socket, _END_LINGER if flush else 0)

    def _watch(self, events: int, on_event: Callable[[int, int], None]) -> None:
        self._monitor = monitor = self._pump.context.socket(zmq.PAIR)
        monitor.linger = 0
        monitor.rcvhwm = 0  # libzmq's own thread would block on a full monitor
        name = f"inproc://{uuid.uuid4()}"
        self._socket.monitor(name, events)
        monitor.connect(name)

        def read_event() -> None:
            event = parse_monitor_message(monitor.recv_multipart())
            on_event(event["event"], event["value"])

        self._pump.watch(monitor, read_event)
        self._pump.watch(self._socket, self._read_packet)

    def _read_packet(self) -> None:
        raise NotImplementedError

    def _read_waiting_packets(self) -> None:
        """A connection's last packets come before the news of its end."""
        for _ in range(256):
            if not is_readable(self._socket):
                break
            self._read_packet()

    def _receive_frames(self) -> list[Buffer]:
        frames: list[Buffer] = []
        while True:
            frame = self._socket.recv(_NOBLOCK, copy=False)
            if len(frames) < _MOST_FRAMES_KEPT:
                frames.append(memoryview(frame))  # type: ignore[arg-type]
            if not frame.more:
                return frames

    def send(self, frames: list[Buffer]) -> bool:
        self._pump.used(self._socket)
        try:
            for frame in frames[:-1]:
                self._socket.send(frame, _MORE)
            self._socket.send(frames[-1], _NOBLOCK, copy=len(frames[-1]) < _UNCOPIED_BYTES)
        except zmq.ZMQError as error:
            if error.errno not in (zmq.EAGAIN, zmq.EHOSTUNREACH):
                raise
            return False
        return True


class DiallingSocket(_Socket):
    """One attempt to connect, and the route that it becomes. It never reconnects by itself."""

    def __init__(self, pump: Pump, endpoint: Endpoint, keys: Keys | None, address: Address) -> None:
        super().__init__(pump, endpoint, zmq.DEALER, address)
        self.address = address
        self.answered = False
        self.rejected = False  # something took the connection, and closed it unanswered
        try:
            self._socket.reconnect_ivl = 3_600_000  # -1 would drop a last packet unread
            equip_dialler(self._socket, keys)
            self._watch(zmq.EVENT_DISCONNECTED | zmq.EVENT_CONNECT_RETRIED, self._on_event)
            self._socket.connect(f"tcp://{address}")
        except zmq.ZMQError:
            self.close(flush=False)
            raise

    def _read_packet(self) -> None:
        self.answered = True
        self._endpoint.on_packet(self, self._receive_frames(), time.monotonic())

    def _on_event(self, event: int, _: int) -> None:
        self._read_waiting_packets()
        if event == zmq.EVENT_CONNECT_RETRIED:
            trouble = "nothing is listening there, or it cannot be reached"
            self._endpoint.on_lost(self, time.monotonic(), trouble)
        elif self.answered:
            self._endpoint.on_lost(self, time.monotonic())
        else:
            self.rejected = True
            trouble = "it closes each connection, so it may be a proxy or another program"
            self._endpoint.on_lost(self, time.monotonic(), trouble)


class AcceptedRoute(NamedTuple):
    """A route into a listener. libzmq gives each connection a fresh identity."""

    listener: "ListeningSocket"
    identity: bytes

    def send(self, frames: list[Buffer]) -> bool:
        return self.listener.send([self.identity, *frames])


class ListeningSocket(_Socket):
    def __init__(self, pump: Pump, endpoint: Endpoint, keys: Keys | None, address: Address) -> None:
        super().__init__(pump, endpoint, zmq.ROUTER, address)
        self._spoke: Counter[int] = Counter()  # by descriptor, the connections that sent a packet
        try:
            self._socket.router_mandatory = True
            self._socket.backlog = 1024
            guard_listener(self._socket, keys)
            self._watch(zmq.EVENT_DISCONNECTED, self._on_disconnected)
            self._socket.bind(f"tcp://{address}")
        except zmq.ZMQError:
            self.close(flush=False)
            raise
        bound = self._socket.getsockopt_string(zmq.LAST_ENDPOINT)
        self.address = Address(address.host, int(bound.rpartition(":")[2]))

    def _read_packet(self) -> None:
        first = self._socket.recv(_NOBLOCK, copy=False)
        route, host = AcceptedRoute(self, first.bytes), ""
        frames = self._receive_frames()
        if not self._endpoint.knows(route):
            frame: zmq.Frame = frames[0].obj  # type: ignore[union-attr, assignment]
            host = str(frame.get("Peer-Address")).removeprefix("::ffff:")
            self._spoke[int(frame.get(zmq.SRCFD))] += 1
        self._endpoint.on_packet(route, frames, time.monotonic(), host)

    def _on_disconnected(self, _: int, descriptor: int) -> None:
        """Count those that libzmq turned away: a wrong key, not ZeroMQ, an oversized frame."""
        self._read_waiting_packets()
        if self._spoke[descriptor]:
            self._spoke[descriptor] -= 1
        else:
            self._endpoint.refused += 1


def start_authenticator(pump: Pump, keys: Keys | None) -> None:
    """Without this, CURVE would admit any dialler that knows the listener's public key."""
    socket = pump.context.socket(zmq.REP)
    socket.linger = 0
    socket.bind("inproc://zeromq.zap.01")

    def answer() -> None:
        socket.send_multipart(zap_reply(socket.recv_multipart(), keys))

    pump.watch(socket, answer)
