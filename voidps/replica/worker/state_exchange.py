"""An optimizer's state on its way from a live worker to a joiner. The master only forwards it.

If a link is lost on the way, both keep what they have for a while, and the fetch goes on.
"""

import itertools
import logging
from dataclasses import dataclass

import numpy as np

from voidps.replica.layout import Arrays
from voidps.replica.log.ledger import Ledger
from voidps.replica.log.protocol import (
    Forwarded,
    Offer,
    Outgoing,
    Part,
    PartWanted,
    StateWanted,
    Taken,
)
from voidps.replica.log.transfer import Download, StateProvider, cut_part, forms_of

logger = logging.getLogger("voidps")

_STEPS_KEPT = 1000
"""For a joiner that is cut off. An older state would tell it little, and takes room."""


@dataclass
class _Gift:
    state: Arrays
    offer: Offer
    is_interrupted: bool = False
    last_wanted: int = 0
    """The donor's last step before the interruption."""


class StateExchange:
    def __init__(self, out: Outgoing) -> None:
        self.provider: StateProvider | None = None
        self.received: Arrays | None = None
        self.is_fetching = False
        self.askers: list[str] = []
        self._out = out
        self._offered: dict[str, _Gift] = {}
        self._download: Download | None = None
        self._unfinished: Download | None = None
        self._donor = ""
        self._numbers = itertools.count(1)

    def fetch(self) -> None:
        self.is_fetching = True
        self._out.append(([], StateWanted(self._donor)))

    def give_up(self) -> None:
        self.is_fetching, self._download, self._unfinished = False, None, None

    def link_lost(self) -> None:
        self.is_fetching, self._download = False, None
        self.askers.clear()
        for gift in self._offered.values():
            gift.is_interrupted = True

    def serve(self, ledger: Ledger, steps: int) -> None:
        """Between two steps, when the state is whole. Joiners that ask together share one copy."""
        askers, self.askers = self.askers, []
        newcomers = [asker for asker in askers if asker not in self._offered]
        if newcomers:  # they take the room of those who are cut off, and may never come back
            self._offered = {
                name: gift
                for name, gift in self._offered.items()
                if name in askers or not gift.is_interrupted
            }
        if newcomers and (state := self._provide()):
            offer = Offer(next(self._numbers), forms_of(state))
            self._offered |= {name: _Gift(state, offer) for name in newcomers}
        for name, gift in list(self._offered.items()):
            gift.is_interrupted |= name in ledger.members and not ledger.members[name].is_live
            if not gift.is_interrupted or name in askers:
                gift.is_interrupted, gift.last_wanted = False, steps
            elif steps > gift.last_wanted + _STEPS_KEPT:
                del self._offered[name]
        for asker in askers:
            given = self._offered.get(asker)
            self._out.append(([], Forwarded(asker, given.offer if given else None)))

    def receive(self, forwarded: Forwarded) -> None:
        sender = forwarded.worker
        match message := forwarded.message:
            case StateWanted():
                self.askers.append(sender)
            case PartWanted() if sender in self._offered:
                gift = self._offered[sender]
                gift.is_interrupted = False
                self._out.append(([], Forwarded(sender, cut_part(gift.state, message))))
            case Taken():
                self._offered.pop(sender, None)
            case Offer() if self.is_fetching:
                self._download = self._unfinished = Download(message, {}, self._unfinished)
                self._donor = sender
                self._continue(sender, self._download)
            case Offer():
                self._out.append(([], Forwarded(sender, Taken(message.number))))
            case Part() if self._download is not None and sender == self._donor:
                self._download.take(message)
                self._continue(sender, self._download)
            case None:
                self.give_up()

    def _continue(self, donor: str, download: Download) -> None:
        self._out += [([], Forwarded(donor, wanted)) for wanted in download.requests()]
        if download.is_complete:
            self._out.append(([], Forwarded(donor, Taken(download.offer.number))))
            self.received = download.arrays
            self.give_up()

    def _provide(self) -> Arrays:
        try:
            state = self.provider() if self.provider else {}
            return {name: np.array(value, order="C") for name, value in state.items()}
        except Exception:
            logger.exception("the updater-state provider failed; the joiner starts without")
            return {}
