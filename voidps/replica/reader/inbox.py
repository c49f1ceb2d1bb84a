"""What has come from the master and is not folded yet.

Nothing here changes the copy, so it can run while the caller's own code is in the middle of a step.
The master bounds it, by sending no more than the budget ahead of the acknowledgements.
"""

from collections import deque

from voidps.errors import HandshakeError, ProtocolError
from voidps.replica.layout import Layout
from voidps.replica.log import protocol
from voidps.replica.log.copy import Copy, check_offer
from voidps.replica.log.protocol import Append, Dropped, Echo, Outgoing, SnapshotOffer, Taken
from voidps.replica.log.relaying import Preview
from voidps.replica.log.transfer import Download, cut_part, forms_of
from voidps.wire import VoidMessage


class Inbox:
    def __init__(self, out: Outgoing, layout: Layout | None) -> None:
        self.items: deque[Copy | Append | Echo | Dropped | Preview] = deque()
        """A `Copy` is a snapshot that has been staged whole."""
        self._out = out
        self._layout = layout
        self._download: Download | None = None
        self._unadopted: Download | None = None
        """The last download, until its arrays are a copy's. It outlives the link."""

    @property
    def is_downloading(self) -> bool:
        return self._download is not None

    def clear(self) -> None:
        self.items.clear()
        self._download = None

    def forget_download(self) -> None:
        """The copy is on the log, so no later offer can use what has been fetched."""
        self._unadopted = None

    def receive(self, message: VoidMessage, copy: Copy | None) -> None:
        match message:
            case Append() | Echo() | Dropped() | Preview():
                self.items.append(message)
            case SnapshotOffer():
                self._begin_download(message, copy)
            case protocol.Part() if self._download is not None:
                self._download.take(message)
            # Only a master without a copy asks, and it sends no entries, so ours stands still.
            case protocol.SnapshotWanted() if copy is not None:
                self._send(SnapshotOffer(0, forms_of(copy.arrays()), copy.header()))
            case protocol.PartWanted() if copy is not None:
                self._send(cut_part(copy.arrays(), message))
            case Taken() | protocol.Part():
                pass
            case _:
                raise ProtocolError(f"a worker takes no {type(message).__name__}")
        self._continue_download()

    def _begin_download(self, offer: SnapshotOffer, copy: Copy | None) -> None:
        layout = offer.header.layout
        if self._layout is not None and (difference := layout.difference(self._layout)):
            raise HandshakeError(difference)
        check_offer(layout, offer.arrays)
        # The download takes over arrays of the copy, which therefore must not be folded further.
        self.items = deque(item for item in self.items if isinstance(item, Dropped))
        held = copy.arrays() if copy else {}
        self._download = self._unadopted = Download(offer, held, self._unadopted)

    def _continue_download(self) -> None:
        if (download := self._download) is None:
            return
        for wanted in download.requests():
            self._send(wanted)
        if download.is_complete:
            assert isinstance(download.offer, SnapshotOffer)
            self.items.append(Copy.assemble(download.offer.header, download.arrays))
            self._send(Taken(download.offer.number))
            self._download = None

    def _send(self, message: VoidMessage) -> None:
        self._out.append(([], message))
