"""The master's side of the log. Events and the time go in; messages gather in `out`.

Until it has a copy it only recovers. Then it opens a new term. The node's membership says who is in
the job, and the ledger is derived from it: `_reconcile` logs an entry for each difference.
"""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from voidps.errors import HandshakeError, ProtocolError
from voidps.node import LinkedWorker, Peer, Phase, Tally
from voidps.node.membership import TIMEOUTS_TO_REROUTE
from voidps.replica.feeding.feeds import Feeds
from voidps.replica.leases.lessor import Lessor
from voidps.replica.leases.messages import LeaseWanted
from voidps.replica.log import protocol
from voidps.replica.log.algorithm import Algorithm
from voidps.replica.log.copy import Copy
from voidps.replica.log.entries import (
    Departed,
    Ended,
    Entry,
    Finished,
    Leased,
    Started,
    TermOpened,
)
from voidps.replica.log.observation import Observation
from voidps.replica.log.protocol import Forwarded, Greeting, Outgoing
from voidps.replica.log.relaying import Relayed
from voidps.replica.master import forgetting
from voidps.replica.master.branches import Branches
from voidps.replica.master.donors import Donors
from voidps.replica.master.findings import Findings
from voidps.replica.master.guard import RankHistory
from voidps.replica.master.intake import Intake
from voidps.replica.master.journal import Logged
from voidps.replica.master.recovery import Recovery
from voidps.replica.master.sequencer import Sequencer
from voidps.replica.master.turns import Turns
from voidps.replica.model.shared import SharedModel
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
    is_guarded: bool
    workers: int


@dataclass(frozen=True)
class _Term:
    copy: Copy
    feeds: Feeds
    branches: Branches
    intake: Intake
    sequencer: Sequencer
    lessor: Lessor


class Leader:
    def __init__(
        self,
        algorithm: Algorithm,
        settings: LeaderSettings,
        observation: Observation,
        queued_bytes: Callable[[str], int],
        phase: Phase,
    ) -> None:
        self.out: Outgoing = []
        self.logged: list[Logged] = []
        """The new entries, for the journal."""
        self.deadline: float | None = None
        self.bypass = False
        self.term: _Term | None = None
        self.home: SharedModel | None = None
        """The caller's arrays, in which the model is to be kept wherever it comes from."""
        self.guard_history: dict[int, RankHistory] = {}
        self.recovery = Recovery(settings.was_checkpointed, self.out)
        self._workers: Mapping[str, LinkedWorker] = {}
        self._relays: Mapping[str, tuple[Peer, Greeting]] = {}
        self._phase = phase
        self._has_welcomed = False
        self._algorithm = algorithm
        self._settings = settings
        self._observation = observation
        self._queued_bytes = queued_bytes
        self._donors = Donors(self.out)
        self._turns = Turns(self.out)
        self._findings = Findings()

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

    def follow(
        self,
        workers: Mapping[str, LinkedWorker],
        relays: Mapping[str, tuple[Peer, Greeting]],
        phase: Phase,
    ) -> None:
        """Take in the node's membership: the linked nodes that keep a copy."""
        for name in self._workers.keys() - workers.keys():
            self._turns.forget(name)
        self._workers, self._relays, self._phase = workers, relays, phase
        if self.term is None:
            self.recovery.follow(workers)
        else:
            self._reconcile(self.term)

    def receive(self, name: str, message: VoidMessage, now: float) -> None:
        if self.term is not None and name in self._relays:
            self._receive_from_relay(self.term, name, message)
        else:
            self._receive_from_worker(name, message, now)
        if not self.bypass:
            self.apply_buffered(now)

    def _receive_from_worker(self, name: str, message: VoidMessage, now: float) -> None:
        worker, term = self._workers.get(name), self.term
        if worker is None:
            raise ProtocolError(f"a {type(message).__name__} came from a node without a model")
        if term is None:
            if not isinstance(message, protocol.SnapshotOffer | protocol.Part):
                raise ProtocolError(f"a {type(message).__name__} came before the job had a model")
            self.recovery.receive(name, message)
            return
        match message:
            case protocol.Ack() | protocol.PartWanted() | protocol.Taken():
                term.feeds.receive(name, message)
            case protocol.SnapshotOffer() | protocol.Part():
                pass  # of a fetch that the job's end overtook
            case _ if not worker.peer.trains:
                raise ProtocolError(f"an observer may not send {type(message).__name__}")
            case protocol.Submit(folded, submission):
                term.feeds.acknowledge(name, folded)
                term.intake.add(name, submission)
            case protocol.ReceiptsWanted(is_leaving):
                term.sequencer.give_receipts(name, is_leaving=is_leaving)
            case LeaseWanted():
                if refusal := term.lessor.request(name, message, now):
                    self.out.append(([name], refusal))
            case protocol.HandIn():
                term.sequencer.hand_in(name, message, now)
            case protocol.TurnWanted():
                self._turns.ask(name)
            case protocol.TurnOver():
                self._turns.end(name, now)
            case protocol.FinalChecksum(checksum):
                self._findings.compare(worker, checksum)
            case protocol.StateWanted(donor):
                self._donors.find(name, term.copy.ledger, self._workers, donor)
            case Forwarded(recipient, inner):
                self._donors.forward(name, message)
                if isinstance(inner, protocol.Part):
                    term.feeds.note_state_part(recipient, inner.data.nbytes, now)
            case _:
                raise ProtocolError(f"the master takes no {type(message).__name__}")

    def _receive_from_relay(self, term: _Term, name: str, message: VoidMessage) -> None:
        match message:
            case protocol.Ack() | protocol.PartWanted() | protocol.Taken():
                term.feeds.receive(name, message)
            case Relayed(folded, folded_by_all, load):
                term.feeds.acknowledge(name, folded, folded_by_all)
                if load is not None:
                    term.intake.add(name, load)
            case _:
                raise ProtocolError(f"a relay may not send {type(message).__name__}")

    def apply_buffered(self, now: float) -> None:
        if self.term is not None:
            self.term.intake.apply(now)

    def close(self, now: float) -> None:
        if self.term is None and self.recovery.checkpoint is not None:
            self.recovery.source = None
            self._open_term(self.recovery.checkpoint)
        if self.term is not None:
            self.apply_buffered(now)
            self.term.sequencer.close(now)

    def end(self) -> None:
        if self.term is not None:
            self._findings.ends_with(self.term.copy)
            self.term.sequencer.log(Ended())

    def advance(self, now: float) -> None:
        """Do what has become possible. It follows every event."""
        if self.term is None and self._phase.is_gathered:
            patience = TIMEOUTS_TO_REROUTE * self._settings.patience
            if copy := self.recovery.advance(now, patience, is_started=self._phase.is_started):
                self._open_term(copy)
        if (term := self.term) is None:
            self.deadline = self.recovery.deadline
            return
        if not self.bypass:
            self.apply_buffered(now)
        term.sequencer.guard.advance(now)
        term.sequencer.publish(now)
        if self._has_welcomed:
            self._has_welcomed = False
            term.sequencer.publish_for_predecessors(now)
        term.branches.announce(term.sequencer.merge_limit)
        term.lessor.advance(lambda name: bool(term.intake) or term.sequencer.holds(name), now)
        for name, verdict in term.feeds.pump(now).items():
            logger.warning("the link to %s cannot keep up: %s", term.branches.peer(name), verdict)
        self._algorithm.limit_rate(term.feeds.rate_for_joiners, term.feeds.rate_for_slow_links)
        deadlines = [term.sequencer.guard.deadline, term.feeds.deadline, term.lessor.deadline]
        if not term.sequencer.is_closed:
            deadlines.append(self._algorithm.deadline())
        while (turn_at := self._turns.due_at) is not None and not self.bypass:
            if turn_at > now or self._is_congested(term):
                deadlines.append(max(turn_at, now + _CONGESTION_POLL_SECONDS))
                break
            self._turns.give(now)
        self.deadline = min((when for when in deadlines if when is not None), default=None)

    def tally(self) -> Tally:
        if (term := self.term) is None:
            return Tally()
        return self._findings.tally(
            term.copy, term.feeds, term.branches.lag, self._workers, self.guard_history
        )

    def _open_term(self, copy: Copy) -> None:
        settings = self._settings
        self._findings.begins_with(copy, self.recovery, self._workers)
        if self.home is not None and self.home is not copy.shared:
            self.home.take_over(copy.shared)
            copy.shared = self.home
        seen = [w.greeting.position.term for w in self._workers.values() if w.greeting.position]
        counter = max(settings.generation, 1 + max([copy.position.term, *seen]))
        entries = self.recovery.history if copy is self.recovery.checkpoint else []
        feeds = Feeds(
            copy, entries, settings.budget, settings.patience, self._queued_bytes, self.out
        )

        before = copy.position

        def on_logged(entry: Entry) -> None:
            nonlocal before
            feeds.append(entry)
            self.logged.append(Logged(before, entry, copy.position))
            before = copy.position
            self._observation.folded(entry, copy)

        history = self.guard_history if settings.is_guarded else None
        sequencer = Sequencer(copy, self._algorithm, on_logged, self.out, history)
        branches, lessor = Branches(feeds, self.out), self._new_lessor(copy, sequencer)
        self.term = _Term(copy, feeds, branches, Intake(sequencer, branches), sequencer, lessor)
        self.recovery = Recovery(True, [])  # let go of the checkpoint
        self._observation.loaded()
        self.term.sequencer.log(TermOpened(counter, settings.node))
        self._reconcile(self.term)

    def _new_lessor(self, copy: Copy, sequencer: Sequencer) -> Lessor:
        ledger, settings = copy.ledger, self._settings
        are_all_new = ledger.leases is not None and ledger.members.keys().isdisjoint(self._workers)
        expected = range(settings.workers if are_all_new else 0)
        lessor = Lessor(ledger, lambda it: sequencer.log(Leased(it)), expected, settings.patience)
        sequencer.on_discarded = lessor.forfeit
        return lessor

    def _reconcile(self, term: _Term) -> None:
        ledger, log = term.copy.ledger, term.sequencer.log
        term.branches.keep_only(self._workers.keys() | self._relays.keys())
        term.intake.keep_only(term.branches)
        for member in ledger.live:
            if member.worker not in self._workers:
                log(Departed(member.worker))
        for name, (relay, greeting) in self._relays.items():
            if name not in term.branches:
                term.branches.add_relay(relay, greeting)
        for name, worker in self._workers.items():
            if name not in term.branches:
                self._welcome(term, worker)
            if worker.has_finished and worker.peer.trains:
                # Closing clears `should_stop`, so that a resumed run may train on.
                stops = worker.asked_to_stop and not term.sequencer.is_closed
                if not ledger.members[name].is_finished or (stops and not ledger.should_stop):
                    log(Finished(name, worker.asked_to_stop))
        if gone := forgetting.forgettable(ledger, self._settings.workers, term.sequencer.holds):
            log(gone)
        self._donors.follow(ledger, self._workers)
        if self._phase.is_started and not ledger.is_started:
            log(Started())

    def _welcome(self, term: _Term, worker: LinkedWorker) -> None:
        peer, first = worker.peer, len(self.out)
        term.branches.add(peer, worker.greeting, trains=peer.trains)
        if peer.rank is not None:
            ledger, self._has_welcomed = term.copy.ledger, True
            term.sequencer.log(forgetting.joining(ledger, peer.id, peer.rank, worker.greeting))
            # Ahead of the entry, with which a relay would let the worker begin at once.
            self.out.insert(first, ([peer.id], term.sequencer.standing(peer.rank)))

    def _is_congested(self, term: _Term) -> bool:
        is_unsent = any(isinstance(message, protocol.Append) for _, message in self.out)
        return is_unsent or term.feeds.is_congested()
