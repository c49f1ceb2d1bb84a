"""Sending the outbox to the master: in order, once on each link, and large ones in their turn.

Beyond two of the others, only a window goes ahead of the master's receipts. That is all that the
master has to buffer for a link.
"""

from voidps.replica.log.protocol import ReceiptsWanted, Submit, TurnOver, TurnWanted
from voidps.replica.reader.reader import Reader
from voidps.replica.worker.outbox import Outbox

WINDOW_BYTES = 2 << 20


class Uplink:
    def __init__(self, reader: Reader, outbox: Outbox) -> None:
        self.awaits_turn = False
        self.wants_receipts = self.is_leaving = False
        self._asked: ReceiptsWanted | None = None
        self._reader = reader
        self._outbox = outbox

    def link_lost(self) -> None:
        self.awaits_turn, self._asked = False, None
        self._outbox.unsend()

    def turn_given(self) -> None:
        self.awaits_turn = False
        self.flush(has_turn=True)

    def flush(self, *, has_turn: bool = False) -> None:
        """A turn is good for one large submission."""
        reader, outbox = self._reader, self._outbox
        if self.wants_receipts:
            self._ask_for_receipts()
        ahead = ahead_bytes = 0
        for own in outbox.on_their_way if reader.is_in_step else ():
            if not own.is_sent and ahead >= 2 and ahead_bytes >= WINDOW_BYTES:
                self._ask_for_receipts()
                break
            if not own.is_held and not outbox.is_large(own):
                ahead, ahead_bytes = ahead + 1, ahead_bytes + own.size
            if own.is_sent:
                continue
            if outbox.is_large(own) and not has_turn:
                if not self.awaits_turn:
                    self.awaits_turn = True
                    reader.send(TurnWanted())
                return
            own.is_sent = True
            reader.send(Submit(reader.acknowledge(), own.submission))
            if outbox.is_large(own):
                has_turn = False
                reader.send(TurnOver())
        if has_turn:
            reader.send(TurnOver())

    def _ask_for_receipts(self) -> None:
        request = ReceiptsWanted(self.is_leaving)
        if self._reader.is_in_step and request != self._asked:
            self._asked = request
            self._reader.send(request)
