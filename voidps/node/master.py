"""The master's role: it takes a job from its start, or its last record, to its end."""

import asyncio
import json
import logging
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from voidps.config import Address
from voidps.errors import ConfigurationError, JobFinishedError, VoidError
from voidps.node import handshake, output
from voidps.node.admission import Admission
from voidps.node.base import Node
from voidps.node.checkpoint_files import CheckpointFiles
from voidps.node.checkpointing import MasterCheckpoints
from voidps.node.concurrency import as_void_error, now
from voidps.node.control import serve_control
from voidps.node.driver import JobEvent
from voidps.node.job import Phase
from voidps.node.membership import Standing
from voidps.node.model_file import write_model
from voidps.node.protocol import ControlHello, Fault, Hello, JobEnded, StopJob
from voidps.node.roles import NodeRole, Peer
from voidps.node.runtime import Runtime
from voidps.node.shard_roster import ShardRoster
from voidps.transport import Link

logger = logging.getLogger("voidps")


class MasterNode(Node):
    def __init__(
        self,
        runtime: Runtime,
        export: Callable[[], Awaitable[None]],
        *,
        resume: bool,
        supervised: bool,
    ) -> None:
        super().__init__(runtime)
        self.summary: dict[str, Any] | None = None
        self._export = export
        self._resume = resume
        self._supervised = supervised
        self._shards = ShardRoster(runtime)
        self._door = Admission(runtime, self._shards, supervised=supervised)
        self._membership = self._door.membership
        self._checkpoints = MasterCheckpoints(runtime, self.tasks, self.state)
        self._checkpointing: asyncio.Task[None] | None = None
        self._told: set[JobEvent] = set()
        self._stop: StopJob | None = None
        self._outcome: str | None = None
        self._recovered: output.RunRecord | None = None
        runtime.route(StopJob, lambda _, stop: self.stop(stop), [NodeRole.SHARD])

    async def start(self) -> None:
        runtime, config = self.runtime, self.runtime.config
        public = Address.parse(config.master)
        bound = await handshake.listen(runtime, Address.parse(config.bind or config.master))
        self.address = str(Address(public.host, public.port or bound.port))
        self._recovered = await runtime.background.offload(self._open_output)
        record = self._recovered or output.RunRecord(runtime.transport.new_id(), generation=0)
        runtime.run, runtime.generation = record.run, record.generation + 1
        if self._recovered:
            self._membership.recover(record.seats, record.is_started)
            self._membership.is_closed = self._door.is_sealed = record.is_sealed
        await self._door.save_record()
        runtime.background.spawn(handshake.serve(runtime, self._admit))
        if not config.shards:
            await self._prepare()
        runtime.background.spawn(self._conduct())

    def _open_output(self) -> output.RunRecord | None:
        folder = self.runtime.config.output
        if not self._resume:
            if folder is not None:
                output.archive_earlier_run(folder)
            return None
        if folder is None:
            raise ConfigurationError("a run can be resumed only from an `output` folder")
        record = output.read_run_record(folder)
        if record is None and (run := CheckpointFiles.latest_run(folder)):
            record = output.RunRecord(run, is_started=True)
        if record is None and not self._supervised:
            raise ConfigurationError(f"there is no run to resume in {folder}")
        output.prepare_folder(folder)
        return record

    async def _admit(self, link: Link, hello: Hello | ControlHello) -> None:
        if isinstance(hello, Hello):
            await self._door.admit(link, hello)
        else:
            await serve_control(
                self.runtime, link, self.status, self._door.script_exited, self.stop
            )

    async def reach(self, shard: int) -> Peer:
        await self.runtime.wait(lambda: self._door.is_open, pulse=self.runtime.job_pulse)
        if not self.runtime.config.shards:
            return self.runtime.me
        peer = self._shards.peers[shard]
        if peer.id not in self.runtime.peers:
            raise JobFinishedError(f"the job has ended, and {peer} has gone")
        return peer

    async def finish(self, stop: bool) -> dict[str, Any]:
        runtime = self.runtime
        await runtime.job_pulse.until(lambda: self.summary or runtime.is_closed)
        if self.summary is None:
            runtime.check()
        return dict(self.summary or {})

    def stop(self, stop: StopJob) -> None:
        self._stop = self._stop or stop
        if stop.failure is not None and self._outcome is None:
            self.runtime.fail(VoidError(stop.failure))
        elif not self._door.is_open:
            self.runtime.fail(JobFinishedError("the job was interrupted"))
        self.runtime.job_pulse.notify()

    async def interrupt(self) -> None:
        self.stop(StopJob(None))
        await self.finish(False)

    async def leave(self) -> None:
        await self.interrupt()
        channels = list(self.runtime.board.channels.values())
        await asyncio.gather(*(channel.link.close() for channel in channels))

    # The job, from start to end

    async def _conduct(self) -> None:
        reason = None
        try:
            if not self._door.is_open:
                await self._prepare()
            await self._train()
            if self._stop is None:
                reason = await self._close()
            else:
                await self._checkpoint()
                self._announce("interrupted", JobFinishedError("the job was interrupted"))
        except Exception as error:
            self.runtime.fail(as_void_error(error, VoidError, "the master"))
            was_interrupted = self._stop is not None and self._stop.failure is None
            reason = None if was_interrupted else str(self.runtime.failure)
            self._announce("interrupted" if was_interrupted else "failed", self.runtime.failure)
        await self._summarise(reason)

    async def _prepare(self) -> None:
        runtime, config = self.runtime, self.runtime.config
        own = await self.state.sound_numbers() if self._recovered else []
        runtime.was_checkpointed = bool(own or self.state.damaged)
        number = await self._shards.gather(own)
        needs_one = not all(driver.recovers_from_peers for driver in runtime.provider.drivers)
        if number is None and runtime.was_checkpointed and needs_one and not self._shards.went_on:
            raise ConfigurationError(
                f"the run in {config.output} cannot be resumed: no checkpoint is sound on every "
                "node. Start it anew, without --resume"
            )
        self._checkpoints.kept = [kept for kept in own if number and kept <= number]
        if number is not None:
            logger.info("resuming run %s from checkpoint %d", self.runtime.run, number)
        await self.start_drivers(number)
        await self._shards.start(number)
        # Without a checkpoint the members hold all there is, so the first is waited for longer.
        is_saved = self.runtime.was_checkpointed
        self._membership.open(
            now() + (config.failure_timeout if is_saved else config.rejoin_timeout)
        )
        self._door.is_open = True
        runtime.phase = Phase.GATHERING
        self.runtime.job_pulse.notify()

    async def _train(self) -> None:
        runtime, membership = self.runtime, self._membership
        period = runtime.config.checkpoint_every
        next_checkpoint = now() + period
        while self._stop is None:
            runtime.check()
            membership.tick(now())
            for event in self._untold():
                await self._tell(event)
            if membership.is_over:
                return
            if now() >= next_checkpoint:
                runtime.wants_checkpoint, next_checkpoint = True, now() + period
            if self._may_checkpoint:
                runtime.wants_checkpoint = False
                if runtime.config.output and membership.seats:
                    self._checkpointing = runtime.background.spawn(self._checkpoints.write())
                    self._checkpointing.add_done_callback(lambda _: runtime.job_pulse.notify())
            deadline = membership.deadline
            timeout = min(next_checkpoint, deadline or next_checkpoint) - now()
            await runtime.wait(partial(self._needs_attention, deadline), timeout, runtime.job_pulse)

    def _needs_attention(self, deadline: float | None) -> object:
        membership = self._membership
        has_changed = membership.is_over or membership.deadline != deadline or self._untold()
        return has_changed or self._stop or self._may_checkpoint

    def _untold(self) -> list[JobEvent]:
        membership = self._membership
        due = [JobEvent.GATHERED] if membership.is_gathered else []
        due += [JobEvent.STARTED] if due and membership.is_started else []
        return [event for event in due if event not in self._told]

    async def _close(self) -> str | None:
        """End a job that has run its course. Gives the reason if it must count as failed."""
        runtime = self.runtime
        self._membership.is_closed = True
        for event in (*self._untold(), JobEvent.CLOSING):
            await self._tell(event)
        await self._checkpoint()
        if lost := [s.rank for s in self._membership.seats.values() if s.standing is Standing.LOST]:
            logger.warning("the job ends without the workers %s, and what they had not sent", lost)
        if absent := [s.rank for s in self._membership.seats.values() if not s.worker]:
            logger.warning("the scripts of the ranks %s exited without ever joining", absent)
        reasons = [
            f"worker {seat.rank} failed for good, with exit code {seat.exit_code}"
            for seat in self._membership.failed
        ]
        if self._updates() == 0:
            reasons.append("nothing was trained")
        else:
            if runtime.config.output is not None:
                await write_model(runtime, self.requests.ask, runtime.config.output / output.MODEL)
            await self._export()
        await self._door.seal(True)
        await self._tell(JobEvent.ENDED)
        self._announce("failed" if reasons else "finished", None)
        await self._see_workers_off()
        await self._door.seal(False)
        return "; ".join(reasons) or None

    async def _see_workers_off(self) -> None:
        runtime, timeout = self.runtime, self.runtime.config.failure_timeout

        def remaining(*, certain: bool) -> list[str]:
            if self._stop or runtime.failure:
                return []
            observers = [
                p for p in runtime.peers.values() if p.role is NodeRole.WORKER and not p.trains
            ]
            ranks = self._membership.yet_to_leave(certain=certain)
            return [f"worker {rank}" for rank in ranks] + (
                [] if certain else list(map(str, observers))
            )

        await runtime.job_pulse.until(lambda: not remaining(certain=False), timeout)
        while slow := remaining(certain=True):
            logger.warning("waiting for %s to take the final model", ", ".join(slow))
            await runtime.job_pulse.until(lambda: not remaining(certain=True), timeout)

    async def _tell(self, event: JobEvent) -> None:
        self._told.add(event)
        async with self._door.doorway, self.runtime.turn:
            self.runtime.phase = Phase(self.runtime.phase + 1)
            await self.runtime.tell_drivers("on_job_event", event)
        self.runtime.job_pulse.notify()
        self.runtime.check()

    @property
    def _may_checkpoint(self) -> bool:
        is_idle = self._checkpointing is None or self._checkpointing.done()
        return is_idle and self.runtime.wants_checkpoint

    async def _checkpoint(self) -> None:
        if self._checkpointing is not None:
            await asyncio.wait([self._checkpointing])
        await self._checkpoints.write()

    def _announce(self, outcome: str, error: VoidError | None) -> None:
        self._outcome = outcome
        self._shards.is_needed = self._door.expects_work = False
        # Workers of an interrupted master keep their copies, and wait for it to be resumed.
        if outcome != "interrupted" or self.runtime.config.shards:
            self._door.ending = JobEnded(outcome, Fault.of(error) if error else None)
            self.runtime.board.send(list(self.runtime.peers), self._door.ending)

    async def _summarise(self, reason: str | None) -> None:
        runtime = self.runtime
        await self.each_second()
        status = self.status()
        summary = {"outcome": status.pop("state"), "reason": reason} | status
        if self._shards.lost is not None:
            summary["lost_shard"] = self._shards.lost
        await self._write(output.SUMMARY, output.write_atomically, json.dumps(summary, indent=2))
        self.summary = summary
        runtime.job_pulse.notify()

    # Figures

    def status(self) -> dict[str, Any]:
        own = super().statistics()
        by_rank = own.pop("workers", {})
        silence = {id: channel.link.silence for id, channel in self.runtime.board.channels.items()}
        workers = self._door.statistics.rows(NodeRole.WORKER, silence, now())
        for row in workers:
            row |= by_rank.get(row["rank"], {})
            row["state"] = self._membership.seats[row["rank"]].standing.value
        state = "training" if self._membership.is_started else "waiting"
        status: dict[str, Any] = output.as_json_data(
            {
                "state": self._outcome or state,
                "run": self.runtime.run,
                "updates": self._updates(),
                "identical": own.pop("identical", None),
                "model_bytes": own.pop("model_bytes", None),
                "checkpoints_failed": self._checkpoints.failures,
                "master": own | {"address": self.address},
                "shards": self._door.statistics.rows(NodeRole.SHARD, silence, now()),
                "workers": workers,
            }
        )
        return status

    def statistics(self) -> dict[str, Any]:
        status = self.status()
        return dict(status.pop("master") | status)

    def _updates(self) -> int:
        trained = dict(self._checkpoints.trained_by_shards)
        for row in self._door.statistics.rows(NodeRole.SHARD, {}, 0):
            trained[row["rank"]] = max(row["steps"], trained.get(row["rank"], 0))
        logged = self.tally().updates
        return int(logged + self.tasks.trained + sum(trained.values()))

    async def each_second(self) -> None:
        if self.runtime.config.output and self._membership.seats and self.summary is None:
            line = json.dumps({"time": round(time.time(), 3)} | self.status())
            await self._write(output.METRICS, output.append, line)

    async def _write(self, name: str, write: Callable[..., None], text: str) -> None:
        if (folder := self.runtime.config.output) is not None:
            try:
                await self.runtime.background.offload(write, folder / name, text + "\n")
            except OSError as error:
                logger.warning("cannot write %s: %s", folder / name, error.strerror)
