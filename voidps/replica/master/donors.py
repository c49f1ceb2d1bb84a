"""Which live worker gives each joiner its optimizer's state.

A joiner waits for as long as its donor's step takes. So if the donor goes, another has to be asked.
"""

from collections.abc import Mapping

from voidps.node import LinkedWorker
from voidps.replica.log.ledger import Ledger
from voidps.replica.log.protocol import Forwarded, Outgoing, StateWanted, Taken


class Donors:
    def __init__(self, out: Outgoing) -> None:
        self._out = out
        self._donors: dict[str, str] = {}

    def find(
        self, joiner: str, ledger: Ledger, workers: Mapping[str, LinkedWorker], preferred: str = ""
    ) -> None:
        able = [
            member
            for member in ledger.live
            if member.steps and member.worker != joiner and not member.is_held_back
            if workers[member.worker].greeting.offers_state
        ]
        if donor := max(
            able, key=lambda each: (each.worker == preferred, each.steps), default=None
        ):
            self._donors[joiner] = donor.worker
            self._out.append(([donor.worker], Forwarded(joiner, StateWanted())))
        else:
            self._donors.pop(joiner, None)
            self._out.append(([joiner], Forwarded("", None)))

    def forward(self, sender: str, forwarded: Forwarded) -> None:
        if isinstance(forwarded.message, Taken):
            self._donors.pop(sender, None)
        elif forwarded.message is None:
            self._donors.pop(forwarded.worker, None)
        self._out.append(([forwarded.worker], Forwarded(sender, forwarded.message)))

    def follow(self, ledger: Ledger, workers: Mapping[str, LinkedWorker]) -> None:
        for joiner, donor in list(self._donors.items()):
            if joiner not in workers:
                del self._donors[joiner]
            elif donor not in workers:
                self.find(joiner, ledger, workers)
