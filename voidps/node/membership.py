"""The master's one record of who is in the job, and of the job's phase. It does no I/O.

At most one linked process holds a rank, and a restarted worker takes it over. Training starts
once, when `workers` ranks have been taken. It is over when a worker has finished and none is still
training or expected back. Events only make the next phase due: the master enters it with `advance`,
at the moment at which it tells its drivers.
"""

import itertools
import math
from dataclasses import dataclass, field
from typing import Any

from voidps.errors import HandshakeError, JobFinishedError
from voidps.node.job import Outcome, Phase
from voidps.node.peers import NodeRole, Peer
from voidps.node.status import NodeState

REMEMBERED_GUESTS = 100
"""Of the ranks beyond `workers` that nobody holds any more, the latest to have been taken."""

TIMEOUTS_TO_REROUTE = 4
"""A worker has to miss its relay, wait at its door, and reach the parent, which may be gone too."""


@dataclass
class Participant:
    """A node from one admission to the next. Its id is empty if its script never joined."""

    peer: Peer
    launch_token: str | None = None
    greetings: dict[str, Any] = field(default_factory=dict)
    is_returning: bool = False
    state: NodeState = NodeState.LOST
    is_linked: bool = False
    asked_to_stop: bool = False
    said_goodbye: bool = False
    is_moving: bool = False
    """It has said that it is about to dial again."""
    exit_code: int | None = None
    has_relay: bool = False
    """Even if it has had to dial the master this time."""

    @property
    def may_be_alive(self) -> bool:
        """Even if it was lost: it may be the master that was cut off."""
        return not self.said_goodbye and self.exit_code is None


class Membership:
    def __init__(self, workers: int, failure_timeout: float, *, supervised: bool) -> None:
        """With `supervised`, a launcher will say of each rank below `workers` how it ended."""
        self.by_id: dict[str, Participant] = {}
        """The linked nodes in the order of joining, and the last one to have left."""
        self.by_rank: dict[int, Participant] = {}
        """In the order of joining."""
        self.phase = Phase.PREPARING
        self.may_advance = True
        self.run_phase = Phase.WAITING
        """Where a new master would take over: WAITING, TRAINING, or ENDED while workers leave."""
        self.outcome: Outcome | None = None
        self._workers = workers
        self.failure_timeout = failure_timeout
        self.supervised = supervised
        self._awaited: set[int] = set()
        self._patience_ends = math.inf
        self._rerouting_ends = -math.inf

    # Events

    def recover(self, ranks: dict[int, Participant], awaited: set[int], run_phase: Phase) -> None:
        """Take over from an earlier master, and expect those back that had not left it."""
        self.by_rank, self._awaited, self.run_phase = ranks, awaited, run_phase

    def found_started(self) -> None:
        """An adopted run has no record, so its start is known only from a worker's copy."""
        self.run_phase = max(self.run_phase, Phase.TRAINING)
        self._review()

    def expect_until(self, patience_ends: float) -> None:
        self._patience_ends = patience_ends

    def listening_since(self, now: float) -> None:
        """A worker whose relay has died with the last master takes longer to find this one."""
        self._rerouting_ends = now + TIMEOUTS_TO_REROUTE * self.failure_timeout

    def admit(self, joiner: Participant, now: float) -> None:
        peer = joiner.peer
        joiner.state, joiner.is_linked = NodeState.TRAINING, True
        self.by_id.pop(peer.id, None)
        self.by_id[peer.id] = joiner
        if peer.role is not NodeRole.WORKER or peer.rank is None:
            return
        before = self.by_rank.pop(peer.rank, None)
        self.by_rank[peer.rank] = joiner
        self._forget_old_guests()
        self._awaited.discard(peer.rank)
        if before is not None and before.peer.id == peer.id:
            soon = now + self.failure_timeout
            if self.phase.is_gathered:
                # If one comes back, the fault may have been the master's, and others may follow.
                self._await_until(soon)
                lost = self.in_state(NodeState.LOST)
                self._awaited |= {rank for rank in lost if lost[rank].exit_code is None}
            else:
                self._patience_ends = min(soon, self._patience_ends)
        self._review()

    def finished(self, worker: Peer, stop: bool) -> None:
        self.by_id[worker.id].state = NodeState.FINISHED
        self.by_id[worker.id].asked_to_stop |= stop
        self._review()

    def departed(self, peer: Peer, now: float) -> Participant:
        self.by_id = {id: each for id, each in self.by_id.items() if each.is_linked}
        gone = self.by_id[peer.id]
        gone.is_linked = False
        if peer.trains and gone.state is NodeState.TRAINING:
            gone.state = NodeState.LEFT if gone.said_goodbye else NodeState.LOST
            is_rerouted = not gone.said_goodbye and (gone.is_moving or peer.via is not None)
            # Without a relay, its launcher is about to say whether the script failed.
            if is_rerouted or (gone.launch_token and self.phase.is_gathered):
                patience = self.failure_timeout * (TIMEOUTS_TO_REROUTE if is_rerouted else 1)
                self._await_until(now + patience)
                self._awaited.add(peer.rank or 0)
        self._review()
        return gone

    def script_exited(self, rank: int, code: int, *, restarting: bool) -> None:
        worker = self.by_rank.setdefault(rank, Participant(Peer("", NodeRole.WORKER, rank)))
        self._awaited.discard(rank)
        worker.exit_code = code
        ended = NodeState.FAILED if code else NodeState.FINISHED
        worker.state = NodeState.LOST if restarting else ended
        self._review()

    def tick(self, now: float) -> None:
        if (deadline := self.deadline) is not None and now >= deadline:
            self._awaited.clear()
            self._review()

    def advance(self) -> None:
        self.phase = Phase(self.phase + 1)
        if self.phase is Phase.ENDED:
            self.run_phase = Phase.ENDED
        self._review()

    def all_have_left(self) -> None:
        """Nobody comes for the final model any more, so a later master may train it further."""
        self.run_phase = Phase.TRAINING

    # Questions

    @property
    def deadline(self) -> float | None:
        if any(rank in self.by_rank and self.by_rank[rank].has_relay for rank in self._awaited):
            return max(self._patience_ends, self._rerouting_ends)
        return self._patience_ends if self._awaited else None

    def is_guest(self, rank: int) -> bool:
        """The job does not wait for a guest, and does not fail with it."""
        return rank >= self._workers

    def in_state(self, state: NodeState) -> dict[int, Participant]:
        return {rank: each for rank, each in self.by_rank.items() if each.state is state}

    def yet_to_leave(self, *, certain: bool) -> list[Peer]:
        """Workers that are linked, or were cut off and may yet come for the final model.

        They are `certain` to come, if a launcher would otherwise have said that they exited.
        """

        def may_come(rank: int, worker: Participant) -> bool:
            is_watched = self.supervised and rank < self._workers
            is_likely = not certain and worker.state is NodeState.FINISHED
            return worker.is_linked or (worker.may_be_alive and (is_watched or is_likely))

        linked = [] if certain else [each.peer for each in self.by_id.values() if each.is_linked]
        observers = [peer for peer in linked if peer.rank is None]
        return [
            each.peer for rank, each in self.by_rank.items() if may_come(rank, each)
        ] + observers

    def launched_as(self, token: str | None) -> int | None:
        ranks = self.by_rank.items() if token else ()
        return next((rank for rank, each in ranks if each.launch_token == token), None)

    def holder(self, rank: int) -> Participant | None:
        worker = self.by_rank.get(rank)
        return worker if worker and worker.is_linked else None

    def choose_rank(self, wanted: int | None) -> int:
        """The rank that a newcomer would get. Raises if it can have none."""
        finished = self.in_state(NodeState.FINISHED)
        free = (rank for rank in itertools.count() if not (rank in finished or self.holder(rank)))
        rank = next(free) if wanted is None else wanted
        if self.holder(rank) is not None:
            raise HandshakeError(f"rank {rank} is taken by a live worker")
        if max(self.phase, self.run_phase) >= Phase.CLOSING and rank not in self.by_rank:
            raise JobFinishedError(f"the job has finished, and rank {rank} took no part in it")
        return rank

    def _await_until(self, when: float) -> None:
        """Those who are awaited already keep the time that they were given."""
        self._patience_ends = max(when, self._patience_ends) if self._awaited else when

    def _forget_old_guests(self) -> None:
        guests = (rank for rank in self.by_rank if self.is_guest(rank))
        gone = [rank for rank in guests if not self.holder(rank) and rank not in self._awaited]
        for rank in gone[:-REMEMBERED_GUESTS]:
            del self.by_rank[rank]

    def _review(self) -> None:
        taken = [w for w in self.by_rank.values() if w.peer.id or w.state is not NodeState.LOST]
        if len(taken) >= self._workers:
            self.run_phase = max(self.run_phase, Phase.TRAINING)
        self.may_advance = {
            Phase.GATHERING: not self._awaited,
            Phase.WAITING: self.run_phase.is_started,
            Phase.TRAINING: not self._awaited and self._is_training_over(),
            Phase.ENDED: False,
        }.get(self.phase, True)

    def _is_training_over(self) -> bool:
        if self.run_phase is Phase.ENDED:
            return True
        if self.in_state(NodeState.TRAINING):
            return False
        finished, failed = self.in_state(NodeState.FINISHED), self.in_state(NodeState.FAILED)
        if self.supervised:
            return all(rank in finished or rank in failed for rank in range(self._workers))
        return bool(finished)
