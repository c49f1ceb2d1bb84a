"""A worker's state machine: it asks the algorithm what to share, and submits that.

The caller's arrays are touched only between `open_call` and `close_call`.
"""

from collections.abc import Iterator
from dataclasses import replace

from voidps.errors import NonFiniteUpdateError
from voidps.replica import dense
from voidps.replica.layout import Arrays
from voidps.replica.leases.messages import LeaseRefused
from voidps.replica.log.algorithm import Algorithm, Occasion
from voidps.replica.log.copy import Copy
from voidps.replica.log.entries import Submission, Update
from voidps.replica.log.observation import Observation
from voidps.replica.log.protocol import Forwarded, HandIn, Held, Standing, TurnGiven
from voidps.replica.model import buffers
from voidps.replica.model.local import LocalModel
from voidps.replica.model.shared import SharedModel
from voidps.replica.reader.reader import Reader
from voidps.replica.worker.local_changes import LocalChanges
from voidps.replica.worker.outbox import Outbox
from voidps.replica.worker.state_exchange import StateExchange
from voidps.replica.worker.uplink import Uplink
from voidps.replica.worker.work import WorkSoFar
from voidps.wire import VoidMessage

_SHORT_STEP_SECONDS = 0.002


class Worker:
    def __init__(
        self,
        me: str,
        algorithm: Algorithm,
        budget: int,
        observation: Observation,
        local: LocalModel,
    ) -> None:
        self.reader = Reader(budget, observation, local.layout)
        own_model = SharedModel.of(local.layout, local.params, copy=True)
        self.reader.copy = Copy.first(algorithm, own_model)
        self.outbox = Outbox(budget)
        self.changes = LocalChanges(me, local, self.outbox, algorithm)
        self.work = WorkSoFar(me, self.reader, self.changes)
        self.states = StateExchange(self.reader.out)
        self.is_in_call = False
        self._algorithm = algorithm
        self._uplink = Uplink(self.reader, self.outbox)
        self._submitted = self.work.progress(0)
        self._buffers_given_at = 0
        self.standing = Standing(self._submitted)
        """What the master had of this rank, which it says before this worker's first entry."""

    # Events

    def link_lost(self) -> None:
        self.reader.link_lost()
        self._uplink.link_lost()
        self.states.link_lost()
        self.work.tenant.link_lost()

    def receive(self, message: VoidMessage) -> None:
        match message:
            case Held(sequence):
                for own in self.outbox.on_their_way:
                    own.is_held |= own.is_sent and own.sequence <= sequence
                self._uplink.flush()
            case TurnGiven():
                self._uplink.turn_given()
            case Standing():
                self.standing = message
            case LeaseRefused(reason):
                self.work.tenant.refused(reason)
            case Forwarded():
                self.states.receive(message)
            case _:
                self.reader.receive(message)
                self._uplink.flush()

    # Calls

    @property
    def is_ended(self) -> bool:
        return self.work.ledger.is_ended

    @property
    def sequence(self) -> int:
        return self._submitted.sequence

    @property
    def has_news(self) -> bool:
        return self.reader.has_news or bool(self.states.askers)

    @property
    def must_wait(self) -> bool:
        if self.is_ended or self.reader.bypass:
            return False
        # The turn would go unused, and hold everyone up, if it came in the middle of a step.
        return self._uplink.awaits_turn or self._algorithm.must_wait(self.work)

    @property
    def is_delivered(self) -> bool:
        return self.is_ended or (
            self.reader.is_in_step and all(own.is_held for own in self.outbox.on_their_way)
        )

    @property
    def wants_lease(self) -> bool:
        return self.reader.is_in_step and self.work.tenant.has_request(self.is_delivered)

    def open_call(self) -> None:
        self.work.local.pull()
        self.is_in_call = True

    def close_call(self) -> None:
        if self.is_ended:
            self.changes.report_loss("the job ended", len(self.work.on_their_way))
            self.work.restart()
        if self.changes.is_reset_due:
            self._algorithm.start_afresh(self.work)
        self.changes.settle(self.work.shared)
        self.is_in_call = False

    def absorb(self) -> None:
        self.reader.absorb(self.changes)
        self._follow_leases()
        self._uplink.flush()
        self.states.serve(self.work.ledger, self.work.steps)
        refusal, self.changes.refusal = self.changes.refusal, None
        if refusal is not None:
            raise refusal

    def is_next_step_quiet(self, samples: int, seconds: float) -> bool:
        """Whether it will neither fold nor send."""
        # A run of very short steps would keep the GIL from the thread that brings the answer.
        is_awaiting = self.outbox.on_their_way and seconds < _SHORT_STEP_SECONDS
        if self.has_news or self.is_ended or is_awaiting or self.wants_lease:
            return False
        self.work.count(1, samples, seconds)
        try:
            return self._algorithm.is_quiet(self.work)
        finally:
            self.work.count(-1, -samples, -seconds)

    def step(self, samples: int, seconds: float, iteration: int | None, epoch: int) -> None:
        """Count a step, and share what the algorithm makes of it. A spoilt step does not count."""
        work = self.work
        before = (work.iteration, work.epoch)
        work.count_step(samples, seconds, iteration, epoch)
        try:
            self.share(Occasion.STEP)
        except NonFiniteUpdateError:
            work.count(-1, -samples, -seconds)
            work.iteration, work.epoch = before
            raise

    def share(self, occasion: Occasion) -> None:
        if self.is_ended:
            return
        work = self.work
        self._uplink.wants_receipts |= occasion is not Occasion.STEP
        self._uplink.is_leaving |= occasion is Occasion.LEAVE
        self.outbox.make_room()
        try:
            buffers.require_finite(work.local.buffers, work.shared)
            if self.reader.bypass and self._algorithm.must_wait(work):
                dense.require_finite(work.local.weights, work.shared.weights, work.local.trainable)
                return
            made = self._algorithm.share(work, occasion)
        except NonFiniteUpdateError:
            self.changes.reset()
            raise
        if made is not None:
            pieces = [made] if isinstance(made, Update) else made
            *leading, update = map(self._algorithm.as_received, pieces)
            for piece in leading:
                self._submit_piece(piece)
            unsent = 0 if update.is_complete else self._algorithm.steps_unsent(work)
            self._submit(update, self._buffers_to_give(update, occasion), unsent)
            work.mark_shared()
            if update.is_complete:
                self.changes.reset()
        elif occasion is Occasion.STEP:
            # Those who wait for the slowest go by the log, so it must not understate this worker.
            if self.must_wait and work.lead > 0:
                self._submit(None, {}, self._algorithm.steps_unsent(work))
        elif (given := self._buffers_to_give(None, occasion)) or (
            work.progress(self.sequence) != self._submitted and work.steps
        ):
            self._submit(None, given)

    def hand_in(self) -> Iterator[HandIn]:
        work, member = self.work, self.work.member
        if self.is_ended or self.changes.is_reset_due or (member and member.has_handed_in):
            return
        if values := buffers.changed(work.local, work.shared):
            yield HandIn(0, None, values)
        for number, update in enumerate(self._algorithm.finish(work), 1):
            yield HandIn(number, update)

    def _follow_leases(self) -> None:
        self.work.tenant.follow(self.work.ledger.leases)
        if self.wants_lease:
            self.reader.send(self.work.tenant.request(self.is_delivered))

    def _buffers_to_give(self, update: Update | None, occasion: Occasion) -> Arrays:
        work = self.work
        pause = min(self._buffers_given_at, buffers.STEPS_BETWEEN_EXCHANGES)
        is_due = work.steps - self._buffers_given_at >= pause
        if self.changes.is_reset_due:
            return {}
        if occasion is Occasion.LEAVE or (update is not None and (update.is_complete or is_due)):
            self._buffers_given_at = work.steps
            return buffers.changed(work.local, work.shared)
        return {}

    def _submit_piece(self, piece: Update) -> None:
        """It leaves the position where it was, since the rest of the work may never arrive."""
        counts = self._submitted if self.sequence else self.work.positions.last_given
        self._submitted = replace(counts, sequence=self.sequence + 1)
        self.changes.submit(Submission(self._submitted, piece))

    def _submit(self, update: Update | None, values: Arrays, steps_unsent: int = 0) -> None:
        now = self.work.progress(self._submitted.sequence + 1)
        self._submitted = self.work.positions.to_submit(now, steps_unsent)
        self.changes.submit(Submission(self._submitted, update, values))
        self._uplink.flush()
