"""Who is restarted, when to give up, and what the master is told. Events in, actions out.

- The master decides how the job ended. The launcher can only make that worse.
- A crashed master comes back alone, and the others rejoin it.
- A master that ends because the scripts want another run is followed by a master for that run.
- A crashed shard takes its slice with it, so every node starts again from the last checkpoint.
- A crashed worker comes back once the master has heard of it and still wants it. Otherwise a
  script that fails after `finish()` would be restarted into a job that is over.
- A relay's workers start once it listens. A crashed relay comes back when the master is next seen
  at work. Its workers can do without it, so it never fails the job, and it is stopped last.
- On an interrupt, scripts that train are asked to stop with the master, or they would drift apart
  while it writes. Once it has ended they get `stop_timeout` more to save their state.
- A node that was misconfigured is not retried, and no node more than `max_restarts` times.
"""

import enum
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from voidps.config import VoidConfiguration
from voidps.launch.endings import Exit, JobEnding
from voidps.launch.nodes import MASTER, NodeName, Urgency
from voidps.launch.relays import relay_of
from voidps.node import NodeState, Outcome

CHECKPOINT_SECONDS = 120.0  # for the master, once it has been asked to end the job
FAREWELL_SECONDS = 2.0  # for the others to end by themselves, once the master has


@dataclass(frozen=True)
class Start:
    node: NodeName
    resume: bool = False


@dataclass(frozen=True)
class Stop:
    node: NodeName
    urgency: Urgency


@dataclass(frozen=True)
class TellExit:
    rank: int
    code: int
    restarting: bool = False


@dataclass(frozen=True)
class TellFailure:
    reason: str


@dataclass(frozen=True)
class GiveUpRelay:
    """Workers that start from now on should not wait for it."""

    number: int


@dataclass(frozen=True)
class Say:
    text: str


Notice = TellExit | TellFailure
Action = Start | Stop | Notice | GiveUpRelay | Say


class _Stage(enum.Enum):
    STARTING = "waiting for the master's address"
    RUNNING = "supervising"
    REWINDING = "stopping every node, to start again from the checkpoint"
    ENDING = "restarting nothing"


class RestartPolicy:
    def __init__(
        self, config: VoidConfiguration, resume: bool = False, *, holds_port: bool = False
    ) -> None:
        """Unless we hold the master's port, others wait for it: it may be some other job's."""
        self._holds_port = holds_port
        self._others = [NodeName("shard", index) for index in range(config.shards)]
        self._others += [NodeName("worker", rank) for rank in range(config.workers)]
        self._relays = [NodeName("relay", number) for number in range(config.relays)]
        self._unstarted: dict[NodeName, list[NodeName]] = {relay: [] for relay in self._relays}
        for rank in range(config.workers if config.relays else 0):
            relay = self._relays[relay_of(rank, config) or 0]
            self._unstarted[relay].append(NodeName("worker", rank))
        self._dead_relays: dict[NodeName, Exit] = {}
        self._max_restarts = config.max_restarts
        self._patience = config.connect_timeout
        self._stop_timeout = config.stop_timeout
        self._resume = resume
        self._last_act = "writing a checkpoint" if config.output else "stopping the nodes"
        self._stage = _Stage.STARTING
        self._running: set[NodeName] = set()
        self._crashed: dict[NodeName, Exit] = {}  # workers that wait for the master's word
        self._last_at_work: dict[NodeName, float] = {}
        self._spared: set[NodeName] = set()  # scripts that may evaluate for as long as they like
        self._has_script = bool(config.script_arguments)
        self._asked: set[NodeName] = set()  # scripts that were asked to stop with the master
        self._saving: set[NodeName] = set()  # workers that are due their `stop_timeout`
        self._notices: list[Notice] = []  # what a restarted master has to hear again
        self._ending: JobEnding | None = None
        self.restarts: Counter[NodeName] = Counter()
        self.failures: dict[NodeName, Exit] = {}  # nodes that failed for good, in order
        self.interrupted = False
        self.deadline: float | None = None

    @property
    def ending(self) -> JobEnding | None:
        """How the job ended, once no node is left."""
        if self._running or self._ending is None:
            return None
        if self.interrupted:
            return JobEnding(Outcome.INTERRUPTED)
        if self._ending.outcome is Outcome.FINISHED and self.failures:
            node, ending = next(iter(self.failures.items()))
            return JobEnding(Outcome.FAILED, f"{node} failed: {ending}")
        return self._ending

    def begin(self) -> list[Action]:
        self._stage = _Stage.STARTING
        return [self._start(MASTER), *(self._start_others() if self._holds_port else ())]

    def master_listening(self, now: float) -> list[Action]:
        self._last_at_work = dict.fromkeys(self._last_at_work, now)
        return self._start_others() if self._stage is _Stage.STARTING else list(self._notices)

    def master_heard(self, notice: TellExit, job_over: bool) -> list[Action]:
        node = NodeName("worker", notice.rank)
        if notice not in self._notices or not notice.restarting:
            return []
        self._notices.remove(notice)
        ending = self._crashed.pop(node)
        if job_over or self._stage is not _Stage.RUNNING:
            self.failures[node] = ending
            return []
        return [self._announce_restart(node, ending, "it"), self._start(node)]

    def workers_seen(self, states: Mapping[int, NodeState | None], now: float) -> list[Action]:
        """The master's view. A lost worker that never joined in this life is only starting up."""
        return self._seen({NodeName("worker", rank): each for rank, each in states.items()}, now)

    def relays_seen(self, states: Mapping[int, NodeState | None], now: float) -> list[Action]:
        """The view of a master whose run is not over."""
        actions = self._seen({NodeName("relay", rank): each for rank, each in states.items()}, now)
        while self._dead_relays and self._stage is _Stage.RUNNING:
            relay, ending = self._dead_relays.popitem()
            if self._may_restart(relay, ending):
                actions += [self._announce_restart(relay, ending, "it"), self._start(relay)]
            else:
                said = Say(f"{self._failure(relay, ending)}; its workers go on without it")
                actions += [GiveUpRelay(relay.rank), said, *self.relay_listening(relay)]
        return actions

    def relay_listening(self, relay: NodeName) -> list[Action]:
        workers = self._unstarted.pop(relay, [])
        return [self._start(node) for node in workers if self._stage is _Stage.RUNNING]

    def silent(self, node: NodeName) -> list[Action]:
        """The job would wait for a frozen process for ever. A dead one can be restarted."""
        if node not in self._running:
            return []
        said = Say(f"{node} has been silent for over {self._patience:g} s; killing it")
        return [said, Stop(node, Urgency.KILL)]

    def exited(self, node: NodeName, ending: Exit, now: float) -> list[Action]:
        self._running.discard(node)
        self._last_at_work.pop(node, None)
        if node.role == "relay":
            self._dead_relays[node] = ending
            return []
        actions = self._exited(node, ending, now)
        if self._stage is _Stage.ENDING and self._running.issubset(self._relays):
            actions += self._stop_all(Urgency.INSIST)
        return actions

    def interrupt(self, now: float) -> list[Action]:
        if self.interrupted:
            return [*self._stop_all(Urgency.KILL)]
        rewinding = self._stage is _Stage.REWINDING
        self.interrupted = True
        self._ending = JobEnding(Outcome.INTERRUPTED)
        self._stage = _Stage.ENDING
        if rewinding or MASTER not in self._running:
            return [*self._stop_all(Urgency.INSIST)]
        self.deadline = now + CHECKPOINT_SECONDS
        said = Say(f"interrupted: {self._last_act}; interrupt again to stop at once")
        scripts = [n for n in self._last_at_work if n.role == "worker" and self._has_script]
        self._asked = set(scripts)
        return [said, *(Stop(node, Urgency.ASK) for node in (MASTER, *scripts))]

    def master_lacks_room(self, now: float) -> list[Action]:
        """To give up on an interrupted master's checkpoint would lose work. The user may."""
        if self.interrupted and MASTER in self._running and self.deadline is not None:
            self.deadline = now + CHECKPOINT_SECONDS
        return []

    def deadline_passed(self) -> list[Action]:
        saving, self._saving = self._saving & self._running, set()
        self.deadline = (self.deadline or 0) + self._stop_timeout if saving else None
        nodes = (stop.node for stop in self._stop_all(Urgency.INSIST))
        return [
            Stop(node, Urgency.ASK if node in saving else Urgency.INSIST)
            for node in nodes
            if node not in self._spared | (saving & self._asked) and node.role != "relay"
        ]

    def _seen(self, states: Mapping[NodeName, NodeState | None], now: float) -> list[Action]:
        actions = []
        for node, state in states.items():
            if state in (NodeState.TRAINING, NodeState.SERVING) and node in self._running:
                self._last_at_work[node] = now
            elif state not in (NodeState.LOST, NodeState.GONE):
                self._last_at_work.pop(node, None)
            elif now - self._last_at_work.get(node, now) > self._patience:
                del self._last_at_work[node]
                actions += self.silent(node)
        return actions

    def _exited(self, node: NodeName, ending: Exit, now: float) -> list[Action]:
        if self._stage is _Stage.REWINDING:
            return [] if self._running else self.begin()
        if node == MASTER:
            return self._master_exited(ending, now)
        if self._stage is _Stage.ENDING:
            if node.role == "worker" and ending.code != 0:
                self.failures[node] = ending
            return []
        if node.role == "shard":
            return self._shard_exited(node, ending, now)
        return self._worker_exited(node, ending, now)

    def _master_exited(self, ending: Exit, now: float) -> list[Action]:
        if ending.finished_runs and self._stage is _Stage.RUNNING:
            self._notices += [TellExit(node.rank, end.code) for node, end in self.failures.items()]
            said = Say(
                f"run {len(ending.finished_runs)} has finished, and the scripts begin another"
            )
            return [said, self._start(MASTER)]
        summary = ending.summary
        if summary and summary.lost_shard is not None and self._stage is _Stage.RUNNING:
            shard = NodeName("shard", summary.lost_shard)  # frozen or cut off
            if self._may_restart(shard, ending):
                return self._rewind(shard, ending)
        if ending.outcome is not None:
            end = JobEnding(ending.outcome, ending.cause, ending.misconfigured)
        elif self._stage is not _Stage.ENDING and self._may_restart(MASTER, ending):
            self._resume = self._resume or self._stage is _Stage.RUNNING
            return [self._announce_restart(MASTER, ending, "it"), self._start(MASTER)]
        else:
            end = JobEnding(Outcome.FAILED, self._give_up(MASTER, ending))
        self._ending = self._ending or end
        self._stage = _Stage.ENDING
        self.failures |= self._crashed
        rows = summary.status.workers if summary and summary.status else []
        states = {NodeName("worker", row.rank or 0): row.state for row in rows}
        if self._ending.outcome is Outcome.FINISHED:
            self._spared = {node for node in self._others if node.role == "worker"}
        elif self._ending.outcome is Outcome.FAILED:
            self._spared = {node for node, state in states.items() if state is NodeState.FINISHED}
        else:
            linked = {node for node, state in states.items() if state is not NodeState.LOST}
            self._saving = linked | self._asked
        # The workers of an interrupted master do not end: they would wait for it to come back.
        is_interrupted = self._ending.outcome is Outcome.INTERRUPTED
        self.deadline = now + (0 if is_interrupted else FAREWELL_SECONDS)
        return []

    def _shard_exited(self, node: NodeName, ending: Exit, now: float) -> list[Action]:
        if ending.outcome is Outcome.FINISHED:
            return []
        if ending.outcome is Outcome.FAILED and not ending.misconfigured:
            # Most likely the master has failed the job already, and its reason stands.
            return self._tell(TellFailure(f"{node} failed: {ending}"))
        if not self._may_restart(node, ending):
            return self._fail_job(self._give_up(node, ending), ending.misconfigured, now)
        return self._rewind(node, ending)

    def _fail_job(self, reason: str, misconfigured: bool, now: float) -> list[Action]:
        self._ending = JobEnding(Outcome.FAILED, reason, misconfigured)
        self._stage = _Stage.ENDING
        self.deadline = now + CHECKPOINT_SECONDS
        return self._tell(TellFailure(reason))

    def _rewind(self, shard: NodeName, ending: Exit) -> list[Action]:
        self._stage, self._resume = _Stage.REWINDING, True
        self._crashed.clear()
        self._notices.clear()
        self.failures.clear()
        said = self._announce_restart(shard, ending, "every node from the last checkpoint")
        return [said, *self._stop_all(Urgency.KILL)] if self._running else [said, *self.begin()]

    def _worker_exited(self, node: NodeName, ending: Exit, now: float) -> list[Action]:
        if ending.code == 0:
            return self._tell(TellExit(node.rank, 0))
        if ending.misconfigured and ending.outcome is not None:
            return self._fail_job(ending.cause, True, now)  # no script: the job itself is wrong
        if self._may_restart(node, ending):
            self._crashed[node] = ending
            return self._tell(TellExit(node.rank, ending.code, restarting=True))
        return [Say(self._give_up(node, ending)), *self._tell(TellExit(node.rank, ending.code))]

    def _may_restart(self, node: NodeName, ending: Exit) -> bool:
        return not ending.misconfigured and self.restarts[node] < self._max_restarts

    def _announce_restart(self, node: NodeName, ending: Exit, whom: str) -> Say:
        self.restarts[node] += 1
        count = f"{self.restarts[node]} of {self._max_restarts}"
        return Say(f"{node} died ({ending}); restarting {whom} ({count})")

    def _give_up(self, node: NodeName, ending: Exit) -> str:
        self.failures[node] = ending
        return self._failure(node, ending)

    def _failure(self, node: NodeName, ending: Exit) -> str:
        count = self.restarts[node]
        after = f" after {count} restart{'s' * (count > 1)}" if count else ""
        return f"{node} failed{after}: {ending}"

    def _start(self, node: NodeName) -> Start:
        self._running.add(node)
        return Start(node, self._resume and node.role in ("master", "shard"))

    def _start_others(self) -> list[Action]:
        self._stage = _Stage.RUNNING
        return [self._start(node) for node in self._relays or self._others]

    def _tell(self, notice: Notice) -> list[Action]:
        self._notices.append(notice)
        return [notice]

    def _stop_all(self, urgency: Urgency) -> list[Stop]:
        nodes = (MASTER, *self._others, *self._relays)
        return [Stop(node, urgency) for node in nodes if node in self._running]
