"""A worker: a follower with a model of its own, whose progress it submits.

The caller's arrays are touched only between `open_call` and `close_call`.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from voidps.errors import NonFiniteUpdateError, ProtocolError
from voidps.replica import buffers, dense, protocol
from voidps.replica.algorithm import Algorithm, Occasion
from voidps.replica.copy import Copy
from voidps.replica.entries import Entry, Progress, Publication, Submission, Update
from voidps.replica.follower import Follower
from voidps.replica.ledger import Ledger, Member
from voidps.replica.local_changes import LocalChanges
from voidps.replica.model import LocalModel, SharedModel
from voidps.replica.observation import Observation
from voidps.replica.outbox import Outbox
from voidps.replica.protocol import Echo, Greeting, HandIn, Rejected
from voidps.replica.state_exchange import StateExchange
from voidps.wire import VoidMessage

logger = logging.getLogger("voidps")


class Trainee(Follower):
    """It is also the `Work` that its driver sees."""

    copy: Copy

    def __init__(
        self,
        algorithm: Algorithm,
        budget: int,
        observation: Observation,
        local: LocalModel,
        me: str,
    ) -> None:
        super().__init__(algorithm, budget, observation, local.layout)
        self.copy = Copy.first(algorithm, SharedModel.of(local.layout, local.params, copy=True))
        self.local = local
        self.worker = me
        self.rank = 0
        self.steps = self.samples = 0
        self.unshared_steps = self.unshared_samples = 0
        self.unshared_seconds = 0.0
        self.iteration = self.epoch = 0
        self.is_in_call = False
        self.links_lost = 0
        self.outbox = Outbox(budget)
        self.states = StateExchange(self.out)
        self._changes = LocalChanges(local, algorithm)
        self._last = Progress(me, 0, 0, 0, 0, 0)
        self._buffers_given_at = 0
        self._has_asked_for_turn = False
        self._updates_lost = 0
        self._fault: ProtocolError | None = None

    # What the driver sees

    @property
    def shared(self) -> SharedModel:
        return self.copy.shared

    @property
    def ledger(self) -> Ledger:
        return self.copy.ledger

    @property
    def on_their_way(self) -> Sequence[Update]:
        return self.outbox.updates

    @property
    def lead(self) -> int:
        clock = self.steps + (self.member.clock_offset if self.member else 0)
        others = (member.clock for member in self.ledger.training if member.worker != self.worker)
        return clock - min(others, default=clock)

    def restart(self) -> None:
        self.outbox.abandon_updates()
        self._changes.is_all_sent = True
        self._reset_unshared()

    # Events

    def greeting(self) -> Greeting:
        return replace(super().greeting(), offers_state=self.states.provider is not None)

    def link_lost(self) -> None:
        super().link_lost()
        self.links_lost += 1
        self._has_asked_for_turn = False
        self.outbox.unsend()
        self.states.link_lost()

    def receive(self, message: VoidMessage) -> None:
        if isinstance(message, protocol.Held):
            if own := self.outbox.find(message.sequence):
                own.is_held = True
        elif isinstance(message, protocol.TurnGiven):
            self._has_asked_for_turn = False
            self._flush(has_turn=True)
        elif isinstance(message, protocol.Relay):
            self.states.receive(message)
        else:
            super().receive(message)
            self._flush()

    # Calls

    @property
    def member(self) -> Member | None:
        return self.ledger.members.get(self.worker)

    @property
    def has_news(self) -> bool:
        return bool((self.inbox.items and not self.bypass) or self.states.askers)

    @property
    def must_wait(self) -> bool:
        if self.is_ended or self.bypass:
            return False
        # The turn would go unused, and hold everyone up, if it came in the middle of a step.
        return self._has_asked_for_turn or self._algorithm.must_wait(self)

    @property
    def is_delivered(self) -> bool:
        return self.is_ended or (
            self.is_in_step and all(own.is_held for own in self.outbox.on_their_way)
        )

    def open_call(self) -> None:
        self.local.pull()
        self.is_in_call = True

    def close_call(self) -> None:
        if self.is_ended:
            self._report_loss("the job ended", len(self.on_their_way))
            self.restart()
        if self._changes.is_all_sent:
            self._algorithm.start_afresh(self)
        self._changes.settle(self.shared, (own.submission for own in self.outbox.on_their_way))
        self.is_in_call = False

    def absorb(self) -> None:
        super().absorb()
        self._flush()
        self.states.serve(self.ledger)
        if (fault := self._fault) is not None:
            self._fault = None
            raise fault

    def step(self, samples: int, seconds: float, iteration: int | None, epoch: int) -> None:
        """Count a step, and share what the driver makes of it. A spoilt step does not count."""
        before = (self.iteration, self.epoch)
        self._count(1, samples, seconds)
        self.iteration, self.epoch = self.iteration + 1 if iteration is None else iteration, epoch
        try:
            self.share(Occasion.STEP)
        except NonFiniteUpdateError:
            self._count(-1, -samples, -seconds)
            self.iteration, self.epoch = before
            raise

    def share(self, occasion: Occasion) -> None:
        if self.is_ended:
            return
        self.outbox.make_room()
        try:
            buffers.require_finite(self.local.buffers, self.shared)
            if self.bypass and self._algorithm.must_wait(self):
                dense.require_finite(self.local.weights, self.shared.weights, self.local.trainable)
                return
            update = self._algorithm.share(self, occasion)
        except NonFiniteUpdateError:
            self._changes.is_all_sent = True
            raise
        if update is not None:
            self._submit(update, self._buffers_to_give(update, occasion))
            self._changes.is_all_sent |= update.is_complete
            self._reset_unshared()
        elif occasion is Occasion.STEP:
            # Those who wait for the slowest go by the log, so it must not understate this worker.
            if self.must_wait and self.lead > 0:
                self._submit(None, {})
        elif (values := self._buffers_to_give(None, occasion)) or self.steps != self._last.steps:
            self._submit(None, values)

    def hand_in(self) -> Iterator[HandIn]:
        member = self.member
        if self.is_ended or self._changes.is_all_sent or (member and member.has_handed_in):
            return
        if values := buffers.changed(self.local, self.shared):
            yield HandIn(0, None, values)
        for number, update in enumerate(self._algorithm.finish(self), 1):
            yield HandIn(number, update)

    def statistics(self) -> dict[str, Any]:
        return super().statistics() | {"steps": self.steps, "updates_lost": self._updates_lost}

    # Submitting

    def _buffers_to_give(self, update: Update | None, occasion: Occasion) -> dict[str, Any]:
        is_due = self.steps - self._buffers_given_at >= buffers.STEPS_BETWEEN_EXCHANGES
        if self._changes.is_all_sent:
            return {}
        if occasion is Occasion.LEAVE or (update is not None and (update.is_complete or is_due)):
            self._buffers_given_at = self.steps
            return buffers.changed(self.local, self.shared)
        return {}

    def _submit(self, update: Update | None, values: dict[str, Any]) -> None:
        sequence = self._last.sequence + 1
        self._last = Progress(
            self.worker, sequence, self.steps, self.iteration, self.epoch, self.samples
        )
        self._changes.gave(values)
        self.outbox.add(Submission(self._last, update, values))
        self._flush()

    def _flush(self, has_turn: bool = False) -> None:
        """Send what has not been sent on this link, in order. A turn is good for one large one."""
        for own in self.outbox.on_their_way if self.is_in_step else ():
            if own.is_sent:
                continue
            if self.outbox.is_large(own) and not has_turn:
                if not self._has_asked_for_turn:
                    self._has_asked_for_turn = True
                    self._send(protocol.TurnWanted())
                return
            own.is_sent = True
            self._send(protocol.Submit(self._acknowledge(), own.submission))
            if self.outbox.is_large(own):
                has_turn = False
                self._send(protocol.TurnOver())
        if has_turn:
            self._send(protocol.TurnOver())

    def _count(self, steps: int, samples: int, seconds: float) -> None:
        self.steps += steps
        self.samples += samples
        self.unshared_steps += steps
        self.unshared_samples += samples
        self.unshared_seconds += seconds

    def _reset_unshared(self) -> None:
        self.unshared_steps = self.unshared_samples = 0
        self.unshared_seconds = 0.0

    # Folding

    def _adopt(self, snapshot: Copy) -> None:
        sequence, index = snapshot.ledger.sequence_of(self.worker), snapshot.position.index
        self._changes.move(self.shared, snapshot.shared)
        self._changes.add(self.outbox.take_back(sequence, index), 1)
        self._changes.add(self.outbox.arrive(sequence, index), -1)
        self._report_loss("a new master went on", self.outbox.last_released - sequence)
        self.outbox.last_released = min(self.outbox.last_released, sequence)
        super()._adopt(snapshot)

    def _report_loss(self, event: str, count: int) -> None:
        if count > 0:
            self._updates_lost += count
            logger.warning("%s without %d of this worker's updates", event, count)

    def _fold(self, copy: Copy, entry: Entry, committed: int) -> None:
        following = []
        if isinstance(entry, Submission | Publication):
            following = self._changes.untouched_buffers(entry.buffers, copy.shared)
        copy.fold(entry, self._algorithm, self._changes.moving_weights)
        self._changes.follow(following, copy.shared)
        sequence = copy.ledger.sequence_of(self.worker)
        self._changes.add(self.outbox.arrive(sequence, copy.position.index), -1)
        self.outbox.commit(committed)

    def _own_entry(self, echo: Echo) -> Entry:
        own = self.outbox.find(echo.sequence)
        return super()._own_entry(echo) if own is None else own.submission

    def _withdraw(self, rejected: Rejected) -> None:
        if own := self.outbox.find(rejected.sequence):
            self.outbox.on_their_way.remove(own)
            self._changes.add([own.submission], -1)
        if rejected.fault is not None:
            self._fault = ProtocolError(f"the master refused an update: {rejected.fault}")
