"""An optimizer's state on its way from a live worker to a joiner. The master only forwards it."""

import itertools
import logging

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


class StateExchange:
    def __init__(self, out: Outgoing) -> None:
        self.provider: StateProvider | None = None
        self.received: Arrays | None = None
        self.is_fetching = False
        self.askers: list[str] = []
        self._out = out
        self._offered: dict[str, Arrays] = {}
        self._download: Download | None = None
        self._numbers = itertools.count(1)

    def fetch(self) -> None:
        self.is_fetching = True
        self._out.append(([], StateWanted()))

    def give_up(self) -> None:
        self.is_fetching, self._download = False, None

    def link_lost(self) -> None:
        self.give_up()
        self.askers.clear()
        self._offered.clear()

    def serve(self, ledger: Ledger) -> None:
        """Between two steps, when the state is whole. Joiners that ask together share one copy."""
        for name in list(self._offered):
            if name in ledger.members and not ledger.members[name].is_live:
                del self._offered[name]
        if not self.askers:
            return
        askers, self.askers = self.askers, []
        state = self._provide()
        offer = Offer(next(self._numbers), forms_of(state)) if state else None
        for asker in askers:
            self._offered[asker] = state
            self._out.append(([], Forwarded(asker, offer)))

    def receive(self, forwarded: Forwarded) -> None:
        sender = forwarded.worker
        match message := forwarded.message:
            case StateWanted():
                self.askers.append(sender)
            case PartWanted() if sender in self._offered:
                self._out.append(([], Forwarded(sender, cut_part(self._offered[sender], message))))
            case Taken():
                self._offered.pop(sender, None)
            case Offer() if self.is_fetching:
                self._download = Download(message, {})
                self._continue(sender, self._download)
            case Offer():
                self._out.append(([], Forwarded(sender, Taken(message.number))))
            case Part() if self._download is not None:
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
