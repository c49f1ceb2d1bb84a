"""One link as a state machine: packets and the time go in, packets come out.

- Bytes are numbered. A new connection starts with each side saying how many it has, and the other
  goes on from there, so nothing is lost or repeated.
- Nobody sends beyond the peer's credit, so a receiver can always take what arrives. Heartbeats and
  acknowledgements need no credit and wait behind no message.
- Every packet carries an acknowledgement. One is sent alone only if the peer asks, runs short of
  credit, or is due a heartbeat.
"""

from voidps.errors import ProtocolError
from voidps.transport.base import LinkSettings
from voidps.transport.pacing import Pacer
from voidps.transport.packets import DataPacket
from voidps.transport.streams import IncomingStream, OutgoingStream

BEATS_PER_TIMEOUT = 5

_LAZY_ACK_BYTES = 256 << 10
_MIN_BEAT = 0.005


class LinkState:
    def __init__(self, settings: LinkSettings, now: float, trusted: bool) -> None:
        self.outgoing = OutgoingStream()
        self.incoming = IncomingStream(settings.buffer_bytes, trusted)
        self.last_heard = self.last_sent = self.last_progress = now
        self.beat = settings.failure_timeout / BEATS_PER_TIMEOUT
        self.impatient = 0  # how many callers wait for acknowledgements
        self._lazy_ack_bytes = min(_LAZY_ACK_BYTES, settings.buffer_bytes // 4)
        self._may_send_to = self._granted_to = 0
        self._asked_to = self._bulk_end = 0
        self._pacer = Pacer(self.beat)
        self._owes_packet = False

    @property
    def blocked_since(self) -> float:
        """Since when a large chunk may have kept the peer from hearing anything; or infinity."""
        return max(self._pacer.blocked_since, self.last_progress)

    def grant(self) -> int:
        """The credit to announce now. What was granted is never taken back."""
        self._granted_to = max(self._granted_to, self.incoming.received + self.incoming.room())
        return self._granted_to - self.incoming.received

    def resume(self, peer_timeout: float, received: int, credit: int, now: float) -> None:
        """Start on a new connection, from where the peer's greeting says it is."""
        self.beat = max(_MIN_BEAT, min(self.beat, peer_timeout / BEATS_PER_TIMEOUT))
        self._acknowledge(received, credit, now)
        self.outgoing.rewind()
        self._pacer = Pacer(self.beat, self._pacer.next_rate)
        self._asked_to = received
        self.last_heard = self.last_sent = now

    def on_data(self, data: DataPacket, now: float) -> None:
        """Take a packet in, or raise `ProtocolError`."""
        if data.offset != self.incoming.received:
            raise ProtocolError("a packet is out of order")
        if data.offset + len(data.payload) > self._granted_to:
            raise ProtocolError("a packet exceeds its credit")
        self.last_heard = now
        self._acknowledge(data.received, data.credit, now)
        self.incoming.feed(data.payload)
        self._owes_packet |= data.asks_for_ack

    def heartbeat(self) -> None:
        self._owes_packet = True

    def next_packet(self, now: float) -> DataPacket | None:
        outgoing = self.outgoing
        offset = outgoing.sent
        sendable = min(outgoing.end, self._may_send_to) - offset
        if sendable > 0 and (allowed := self._pacer.allowance(offset - outgoing.acknowledged)):
            payload = outgoing.take(min(sendable, allowed))
            in_flight = outgoing.sent - outgoing.acknowledged
            self._pacer.on_sent(outgoing.sent, len(payload), in_flight, now)
        elif self._owes_packet or self._needs_ack() or self._peer_is_short_of_credit():
            payload = b""
        else:
            return None
        asks = self._needs_ack()
        if asks:
            self._asked_to = outgoing.sent
        self._owes_packet = False
        self.last_sent = now
        return DataPacket(offset, self.incoming.received, self.grant(), asks, payload)

    def _acknowledge(self, received: int, credit: int, now: float) -> None:
        self._may_send_to = max(self._may_send_to, received + credit)
        if received == self.outgoing.acknowledged:
            return
        self.outgoing.acknowledge(received)
        self.last_progress = now
        self._pacer.on_acknowledged(received, now)

    def _needs_ack(self) -> bool:
        outgoing = self.outgoing
        if outgoing.sent <= max(self._asked_to, outgoing.acknowledged):
            return False
        if outgoing.held_bytes > self._lazy_ack_bytes:
            self._bulk_end = outgoing.end  # the last slice of a large frame keeps all of it alive
        return (
            self.impatient > 0
            or outgoing.acknowledged < self._bulk_end
            or self._pacer.is_filling_up
        )

    def _peer_is_short_of_credit(self) -> bool:
        return 2 * (self._granted_to - self.incoming.received) < self.incoming.room()
