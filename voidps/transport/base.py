"""What a node asks of a network.

A link delivers each message once and in order, across reconnects, until its peer counts as gone.
From then on it is dead for good: whoever wants to go on dials a new one.
All methods are called on the loop that opened the transport.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

from voidps.wire import Buffer as Buffer


@dataclass(frozen=True)
class LinkSettings:
    failure_timeout: float
    buffer_bytes: int
    secret: str | None = field(default=None, repr=False)


class Link(ABC):
    """One conversation with one peer. A message is a list of byte frames."""

    @property
    @abstractmethod
    def address(self) -> str:
        """The address that was dialled or, on an accepted link, the peer's host as seen here."""

    @property
    @abstractmethod
    def bytes_sent(self) -> int:
        """The link's packets, with heartbeats and repeats, before ZeroMQ and TCP wrap them."""

    @property
    @abstractmethod
    def bytes_received(self) -> int:
        """Everything read for this link, counted likewise."""

    @property
    @abstractmethod
    def queued_bytes(self) -> int:
        """Bytes given to `send` that the link still holds, as they are not yet acknowledged.

        A few small messages may stay until the next heartbeat, unless someone awaits `drain`.
        """

    @property
    @abstractmethod
    def silence(self) -> float:
        """Seconds since anything was heard from the peer."""

    @abstractmethod
    def trust(self) -> None:
        """Lift the small limit on message size that an accepted link starts with.

        Call it before telling the peer to go on.
        """

    @abstractmethod
    def send(self, frames: Sequence[Buffer]) -> None:
        """Queue a message without waiting; on a dead link, drop it.

        The frames are not copied, so they must never change afterwards. Senders of bulk keep the
        queue within its budget by awaiting `drain`.
        """

    @abstractmethod
    async def drain(self, limit: int = 0) -> None:
        """Wait until `queued_bytes` is at most `limit`, or the link is dead."""

    @abstractmethod
    async def receive(self) -> list[memoryview]:
        """The next message, in writable memory that is the caller's. Cancelling loses nothing.

        Unread messages are held up to `buffer_bytes` (an empty queue admits any message); beyond
        that the peer has to wait. Once the link is dead and all that arrived has been read, this
        raises `PeerLostError` with the likely cause.
        """

    @abstractmethod
    async def close(self) -> None:
        """Deliver what is queued and say goodbye; give up if nothing is taken for a time-out."""

    @abstractmethod
    def abort(self, reason: str) -> None:
        """End the link now. The peer is told `reason`, if it can still be reached."""


class Transport(ABC):
    """One node's end of a network."""

    @property
    @abstractmethod
    def refused(self) -> int:
        """How many strangers and malformed or oversized packets were turned away."""

    @abstractmethod
    def new_id(self) -> str:
        """A short random id. It comes from here so that a simulation can seed it."""

    @abstractmethod
    async def open(self, settings: LinkSettings) -> None:
        """Get ready to listen and to dial. A transport is opened once."""

    @abstractmethod
    async def listen(self, address: str) -> str:
        """Bind `host:port` and return it with the real port, or raise `ConfigurationError`."""

    @abstractmethod
    async def accept(self) -> Link:
        """The next link that a peer has dialled; `PeerLostError` once the transport is closed."""

    @abstractmethod
    async def connect(self, address: str, timeout: float) -> Link:
        """Dial until a listener answers.

        Raises `PeerLostError` after `timeout`, or `HandshakeError` if the secrets differ.
        """

    @abstractmethod
    async def close(self) -> None:
        """Abort every link and release every socket and thread. Safe to repeat and to cancel."""
