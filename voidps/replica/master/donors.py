"""Which live worker gives each joiner its optimizer's state.

A joiner waits for as long as its donor's step takes. So if the donor goes, another has to be asked.

A worker that was there at the start may have needed a moment longer to get the model, as behind a
far relay. The others' state is then too young to be worth a further wait.
"""

from collections.abc import Mapping

from voidps.node import LinkedWorker
from voidps.replica.log.ledger import Ledger
from voidps.replica.log.protocol import Forwarded, Outgoing, StateWanted, Taken

_YOUNG_STEPS = 100


class Donors:
    def __init__(self, out: Outgoing) -> None:
        self._out = out
        self._donors: dict[str, str] = {}
        self._founders: set[str] = set()

    def find(
        self, joiner: str, ledger: Ledger, workers: Mapping[str, LinkedWorker], preferred: str = ""
    ) -> None:
        least_steps = _YOUNG_STEPS if joiner in self._founders else 1
        able = [
            member
            for member in ledger.live
            if member.steps >= least_steps and member.worker != joiner and not member.is_held_back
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
        if not ledger.is_started:
            self._founders = set(workers)
        for joiner, donor in list(self._donors.items()):
            if joiner not in workers:
                del self._donors[joiner]
            elif donor not in workers:
                self.find(joiner, ledger, workers)
