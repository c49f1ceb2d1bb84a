"""Submissions between their arrival and the sequencer. They stay here only in bypass mode."""

import logging
from collections import deque
from collections.abc import Container

from voidps.errors import ProtocolError
from voidps.replica.log.entries import Submission
from voidps.replica.log.relaying import Load, Merged, Single
from voidps.replica.master.branches import Branches
from voidps.replica.master.sequencer import Sequencer

logger = logging.getLogger("voidps")


class Intake:
    def __init__(self, sequencer: Sequencer, branches: Branches) -> None:
        self.to_hang_up: list[str] = []
        """Relays whose workers have to dial again, and to send again what is on its way."""
        self._sequencer, self._branches = sequencer, branches
        self._arrived: deque[tuple[str, Submission | Load]] = deque()
        self._refused_relays: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._arrived)

    def add(self, sender: str, arrival: Submission | Load) -> None:
        self._arrived.append((sender, arrival))

    def keep_only(self, linked: Container[str]) -> None:
        self._arrived = deque(item for item in self._arrived if item[0] in linked)
        self._refused_relays = {relay for relay in self._refused_relays if relay in linked}

    def apply(self, now: float) -> None:
        while self._arrived:
            sender, arrival = self._arrived.popleft()
            match arrival:
                case _ if sender in self._refused_relays:
                    pass  # it would pass off what was refused as applied
                case Submission():
                    self._sequencer.submit(sender, arrival, now)
                case Single(ticket, submission):
                    if self._branches.is_current(worker := submission.progress.worker, ticket):
                        self._sequencer.submit(worker, submission, now)
                case Merged():
                    self._apply_merged(sender, arrival, now)

    def _apply_merged(self, relay: str, merged: Merged, now: float) -> None:
        """One worker's share cannot be taken out again, so it spoils the whole."""
        try:
            for share in merged.shares:
                if not self._branches.is_current(share.progress.worker, share.ticket):
                    raise ProtocolError("one of its workers has gone or moved since")
            self._sequencer.submit_merged(merged, now)
        except ProtocolError as error:
            logger.warning("a relay's workers have to send their parts again: %s", error)
            self._refused_relays.add(relay)
            self.to_hang_up.append(relay)
