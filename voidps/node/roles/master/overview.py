"""The whole job's status, put together from the master's parts."""

from voidps.node.job import Tally
from voidps.node.peers import NodeRole
from voidps.node.plugin.context import NodeCore
from voidps.node.requests.tasks import Tasks
from voidps.node.roles.master.checkpointing import MasterCheckpoints
from voidps.node.roles.master.reports import Reports
from voidps.node.status import JobStatus, NodeStatus
from voidps.node.storage.room import Room


class Overview:
    def __init__(
        self,
        core: NodeCore,
        tasks: Tasks,
        reports: Reports,
        checkpoints: MasterCheckpoints,
        room: Room,
    ) -> None:
        self._identity, self._membership, self._tasks = core.identity, core.membership, tasks
        self._reports, self._checkpoints, self._room = reports, checkpoints, room

    def status(self, own: NodeStatus, tally: Tally) -> JobStatus:
        membership = self._membership
        workers = self._reports.rows(NodeRole.WORKER)
        for rank, row in workers.items():
            row.state = membership.by_rank[rank].state
            if counted := tally.workers.get(rank):
                row.steps, row.lag = counted.steps, counted.lag
                row.updates_held_back = counted.updates_held_back or None
        status = JobStatus(
            state=membership.outcome
            or ("training" if membership.run_phase.is_started else "waiting"),
            run=self._identity.run,
            updates=self.updates(tally),
            identical=tally.identical,
            model_bytes=tally.model_bytes,
            checkpoints_failed=self._checkpoints.failures,
            held_back=[rank for rank, row in workers.items() if row.updates_held_back],
            master=own,
            shards=list(self._reports.rows(NodeRole.SHARD).values()),
            workers=list(workers.values()),
        )
        if relays := self._reports.rows(NodeRole.RELAY):
            status.relays = list(relays.values())
        if problem := self._room.problem:
            status.waiting_for_room = problem
        return status

    def updates(self, tally: Tally) -> int:
        trained = dict(self._checkpoints.trained_by_shards)
        for index, row in self._reports.rows(NodeRole.SHARD).items():
            trained[index] = max(row.steps, trained.get(index, 0))
        return tally.updates + self._tasks.trained + sum(trained.values())
