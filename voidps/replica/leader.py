"""The master's side of the log. Events and the time go in; messages gather in `out`.

Until it has a copy it only notes who is there. Then it opens a new term, brings the ledger into
line with its links, and keeps it so: every join, departure and finish is an entry.
"""

import logging
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from voidps.errors import HandshakeError, ProtocolError
from voidps.replica import protocol
from voidps.replica.algorithm import Algorithm
from voidps.replica.copy import ORIGIN, Copy, model_checksum
from voidps.replica.entries import Departed, Ended, Entry, Finished, Joined, Started, Submission
from voidps.replica.feeds import Feeds
from voidps.replica.model import SharedModel
from voidps.replica.observation import Observation
from voidps.replica.protocol import Greeting, Outgoing, Position, Relay
from voidps.replica.recovery import Recovery, Visitor
from voidps.replica.sequencer import Sequencer
from voidps.replica.turns import Turns
from voidps.wire import VoidMessage

logger = logging.getLogger("voidps")

_CONGESTION_POLL_SECONDS = 0.005


@dataclass(frozen=True)
class LeaderSettings:
    node: str
    generation: int
    was_checkpointed: bool
    budget: int
    patience: float


@dataclass(frozen=True)
class _Term:
    copy: Copy
    feeds: Feeds
    sequencer: Sequencer


class Leader:
    def __init__(
        self,
        algorithm: Algorithm,
        settings: LeaderSettings,
        observation: Observation,
        queued_bytes: Callable[[str], int],
    ) -> None:
        self.out: Outgoing = []
        self.deadline: float | None = None
        self.is_gathered = False
        self.is_started = False
        self.bypass = False
        self.term: _Term | None = None
        self.home: SharedModel | None = None
        """The caller's arrays, in which the model is to be kept wherever it comes from."""
        self._visitors: dict[str, Visitor] = {}
        self.recovery = Recovery(self._visitors, settings.was_checkpointed, self.out)
        self._algorithm = algorithm
        self._settings = settings
        self._observation = observation
        self._queued_bytes = queued_bytes
        self._turns = Turns(self.out)
        self._buffered: deque[tuple[str, Submission]] = deque()
        self._first_checksum: str | None = None
        self._final_checksum: str | None = None
        self._identical: bool | None = None
        self._recovered: dict[str, Any] | None = None

    @property
    def copy(self) -> Copy | None:
        return self.term.copy if self.term else None

    def check_greeting(self, greeting: Greeting, *, trains: bool) -> None:
        layout = self.term.copy.shared.layout if self.term else self.recovery.layout
        if greeting.layout is None:
            if trains or greeting.position is not None:
                raise HandshakeError("a worker must bring a model")
        elif layout is not None and (difference := layout.difference(greeting.layout)):
            raise HandshakeError(difference)

    def joined(self, name: str, visitor: Visitor) -> None:
        self._visitors[name] = visitor
        if self.term is not None:
            self._seat(self.term, name)

    def left(self, name: str) -> None:
        visitor = self._visitors.pop(name, None)
        self.recovery.forget(name)
        self._turns.end(name)
        self._buffered = deque(item for item in self._buffered if item[0] != name)
        if self.term is not None and visitor is not None:
            self.term.feeds.remove(name)
            if visitor.rank is not None:
                self.term.sequencer.log(Departed(name))

    def finished(self, name: str, stop: bool) -> None:
        if self.term is not None and name in self._visitors:
            self.term.sequencer.log(Finished(name, stop))

    def receive(self, name: str, message: VoidMessage, now: float) -> None:
        visitor, term = self._visitors.get(name), self.term
        if visitor is None:
            raise ProtocolError(f"a {type(message).__name__} came from a node without a model")
        if term is None:
            if not isinstance(message, protocol.SnapshotOffer | protocol.Part):
                raise ProtocolError(f"a {type(message).__name__} came before the job had a model")
            self.recovery.receive(name, message)
            return
        match message:
            case protocol.Ack(folded):
                term.feeds.acknowledge(name, folded)
            case protocol.PartWanted() | protocol.Taken():
                term.feeds.serve(name, message, now)
            case protocol.SnapshotOffer() | protocol.Part():
                pass  # of a fetch that the job's end overtook
            case _ if visitor.rank is None:
                raise ProtocolError(f"an observer may not send {type(message).__name__}")
            case protocol.Submit(folded, submission):
                term.feeds.acknowledge(name, folded)
                self._buffered.append((name, submission))
                if not self.bypass:
                    self.apply_buffered(now)
            case protocol.HandIn():
                term.sequencer.hand_in(name, message, now)
            case protocol.TurnWanted():
                self._turns.ask(name)
            case protocol.TurnOver():
                self._turns.end(name)
            case protocol.FinalChecksum(checksum):
                self._compare(visitor, checksum)
            case protocol.StateWanted():
                self._find_donor(term, name)
            case Relay(recipient, inner):
                self.out.append(([recipient], Relay(name, inner)))
            case _:
                raise ProtocolError(f"the master takes no {type(message).__name__}")

    def apply_buffered(self, now: float) -> None:
        while self._buffered and self.term is not None:
            self.term.sequencer.submit(*self._buffered.popleft(), now)

    def close(self, now: float) -> None:
        if self.term is None and self.recovery.checkpoint is not None:
            self.recovery.source = None
            self._open_term(self.recovery.checkpoint)
        if self.term is not None:
            self.apply_buffered(now)
            self.term.sequencer.close(now)

    def end(self) -> None:
        if self.term is not None:
            self._final_checksum = model_checksum(self.term.copy.shared.params())
            if self._final_checksum == self._first_checksum:
                logger.warning("the model has not changed: were the params updated in place?")
            self.term.sequencer.log(Ended())

    def advance(self, now: float) -> None:
        """Do what has become possible. It follows every event."""
        if self.term is None and self.is_gathered and (copy := self.recovery.advance()):
            self._open_term(copy)
        if (term := self.term) is None:
            return
        if self.is_started and not term.copy.ledger.is_started:
            term.sequencer.log(Started())
        if not self.bypass:
            self.apply_buffered(now)
        term.sequencer.publish(now)
        term.feeds.pump(now)
        deadlines = [term.feeds.deadline]
        if not term.sequencer.is_closed:
            deadlines.append(self._algorithm.deadline())
        if self._turns.is_due and not self.bypass:
            if self._is_congested():
                deadlines.append(now + _CONGESTION_POLL_SECONDS)
            else:
                self._turns.give()
        self.deadline = min((when for when in deadlines if when is not None), default=None)

    def statistics(self) -> dict[str, Any]:
        if self.term is None:
            return {}
        ledger = self.term.copy.ledger
        workers: dict[int, dict[str, Any]] = {}
        for member in list(ledger.members.values()):
            steps = workers.get(member.rank, {}).get("steps", 0) + member.steps
            workers[member.rank] = {"steps": steps, "lag": self.term.feeds.lag(member.worker)}
        return {
            "updates": ledger.updates,
            "steps": sum(worker["steps"] for worker in workers.values()),
            "workers": workers,
            "identical": self._identical,
            "model_bytes": self.term.copy.shared.layout.nbytes,
            "log_bytes": self.term.feeds.log.nbytes,
            "recovered": self._recovered,
        }

    def _open_term(self, copy: Copy) -> None:
        settings = self._settings
        if copy.position == ORIGIN:
            self._first_checksum = model_checksum(copy.shared.params())
        else:
            self._report_recovery(copy)
        if self.home is not None and self.home is not copy.shared:
            self.home.take_over(copy.shared)
            copy.shared = self.home
        seen = [v.greeting.position.term for v in self._visitors.values() if v.greeting.position]
        counter = max(settings.generation, 1 + max([copy.position.term, *seen]))
        copy.position = Position(counter, settings.node, copy.position.index)
        feeds = Feeds(copy, settings.budget, settings.patience, self.out)

        def on_logged(entry: Entry) -> None:
            feeds.append(entry)
            self._observation.folded(entry, copy)

        self.term = _Term(copy, feeds, Sequencer(copy, self._algorithm, on_logged, self.out))
        self.recovery = Recovery({}, True, [])  # let go of the checkpoint
        self._observation.loaded()
        for member in copy.ledger.live:
            if member.worker not in self._visitors:
                self.term.sequencer.log(Departed(member.worker))
        for name in self._visitors:
            self._seat(self.term, name)

    def _report_recovery(self, copy: Copy) -> None:
        visitor = self._visitors.get(self.recovery.source or "")
        source = "the checkpoint" if visitor is None else "an observer"
        if visitor is not None and visitor.rank is not None:
            source = f"worker {visitor.rank}"
        absent = sorted(m.rank for m in copy.ledger.training if m.worker not in self._visitors)
        self._recovered = {"from": source, "updates": copy.ledger.updates, "absent": absent}
        loss = f"; whatever ranks {absent} alone had beyond that is lost" if absent else ""
        logger.warning("continuing from %s, at update %d%s", source, copy.ledger.updates, loss)

    def _seat(self, term: _Term, name: str) -> None:
        visitor = self._visitors[name]
        term.feeds.add(name, visitor.greeting.position, trains=visitor.rank is not None)
        if visitor.rank is not None:
            term.sequencer.log(Joined(name, visitor.rank))

    def _is_congested(self) -> bool:
        """Whether the last large entry has yet to reach some worker."""
        is_unsent = any(isinstance(message, protocol.Append) for _, message in self.out)
        return is_unsent or any(
            visitor.rank is not None and self._queued_bytes(name) > self._settings.budget
            for name, visitor in self._visitors.items()
        )

    def _compare(self, visitor: Visitor, checksum: str) -> None:
        matches = checksum == self._final_checksum
        self._identical = matches and self._identical is not False
        if not matches:
            logger.error("worker %s ended with another model than the master's", visitor.rank)

    def _find_donor(self, term: _Term, joiner: str) -> None:
        donors = [
            member
            for member in term.copy.ledger.live
            if member.steps and self._visitors[member.worker].greeting.offers_state
        ]
        if donor := max(donors, key=lambda member: member.steps, default=None):
            self.out.append(([donor.worker], Relay(joiner, protocol.StateWanted())))
        else:
            self.out.append(([joiner], Relay("", None)))
