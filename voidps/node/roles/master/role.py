"""The master's role: it takes a job from its start, or its last record, to its end."""

import asyncio
import json
import logging
from functools import partial
from typing import Any

from voidps.config import Address
from voidps.errors import ConfigurationError, JobFinishedError, VoidError
from voidps.node.concurrency import as_void_error, now
from voidps.node.job import Outcome, Phase
from voidps.node.metrics.tensorboard_files import check_tensorboard
from voidps.node.peers import NodeRole, Peer
from voidps.node.plugin.context import NodeCore
from voidps.node.plugin.hooks import Drivers
from voidps.node.protocol import ControlHello, Fault, Hello, JobEnded, ScriptExited, StopJob
from voidps.node.roles.base import BaseRole
from voidps.node.roles.master.admission import Admission
from voidps.node.roles.master.adoption import Adoption
from voidps.node.roles.master.checkpointing import MasterCheckpoints
from voidps.node.roles.master.launchers import answer_launcher
from voidps.node.roles.master.model_file import write_model
from voidps.node.roles.master.overview import Overview
from voidps.node.roles.master.relays import Relays
from voidps.node.roles.master.run_files import Beginning, RunFiles
from voidps.node.roles.master.shard_roster import ShardRoster
from voidps.node.roles.master.succession import Succession
from voidps.node.router import HOLDERS
from voidps.node.status import JobStatus, NodeState, Summary, as_json_data
from voidps.node.storage import output, restoring
from voidps.node.storage.room import Room, Write
from voidps.transport import Link

logger = logging.getLogger("voidps")


class MasterRole(BaseRole):
    def __init__(
        self, core: NodeCore, drivers: Drivers, beginning: Beginning, export: Write
    ) -> None:
        super().__init__(core, drivers)
        self.membership = core.membership
        self.summary: Summary | None = None
        self._beginning, self._export = beginning, export
        self._stop: StopJob | None = None
        self._is_resumed = False
        self._room = Room()
        self._succession = Succession(core)
        self._files = RunFiles(core, drivers.provider, self._room)
        self._shards = ShardRoster(core)
        relays = Relays(core, self._greet)
        self._admission = Admission(core, drivers, self._shards, self._files, self.recorder, relays)
        self._adoption = Adoption(core, drivers, self._admission.greeter, self._files)
        self._checkpoints = MasterCheckpoints(core, self.tasks, self.state, self._room)
        reports = self._admission.reports
        self._overview = Overview(core, self.tasks, reports, self._checkpoints, self._room)
        core.router.route(StopJob, self._on_stop, HOLDERS)
        core.router.route(ScriptExited, self._admission.script_exited, [NodeRole.MASTER])

    async def start(self) -> None:
        config, greeter = self.config, self._admission.greeter
        check_tensorboard(config)
        public = Address.parse(config.master)
        bound = await greeter.listen(Address.parse(config.bind or config.master))
        self.address = str(Address(public.host, public.port or bound.port))
        record = await self._files.find_run(self._beginning)
        self._is_resumed = record is not None
        self.life.background.spawn(greeter.serve(self._admit, self._adoption.may_hold_last_copy))
        await self._files.open(
            record or await self._adoption.find_run(self._beginning, self.address)
        )
        self._adoption.settle()
        if not config.shards:
            await self._prepare()
        self._conductor = self.life.background.spawn(self._conduct())

    async def reach(self, shard: int) -> Peer:
        await self.life.wait(lambda: self.membership.phase > Phase.PREPARING)
        if not self.config.shards:
            return self.identity.me
        peer = self._shards.peers[shard]
        if peer.id not in self.router.peers:
            raise JobFinishedError(f"the job has ended, and {peer} has gone")
        return peer

    async def finish(self, stop: bool) -> dict[str, Any]:
        await asyncio.wait([self._conductor])
        if self.summary is None:
            self.life.check()
        return self.summary.as_dict() if self.summary else {}

    async def wait_for_scripts(self) -> tuple[str, ...]:
        """After the run: the runs that a script has finished, if one asks for another."""
        succession = self._succession
        await self.life.until(lambda: succession.is_settled or self._stop or self.life.failure)
        return () if self._stop else succession.finished_runs

    async def interrupt(self) -> None:
        await self.router.deliver(self.identity.me, StopJob(None))
        await self.finish(False)

    async def leave(self) -> None:
        await self.interrupt()
        await self.router.links.close_all()
        await self.life.background.offload(self.recorder.write_after_end, self.identity.run)

    def _greet(self, link: Link) -> None:
        self._admission.greeter.greet(link, self._admit, self._adoption.may_hold_last_copy)

    async def _admit(self, link: Link, hello: Hello | ControlHello) -> None:
        if isinstance(hello, Hello):
            if hello.role is not NodeRole.RELAY:
                await self._succession.check(hello)
                await self._adoption.hold(hello, link.address)
            await self._admission.admit(link, hello)
        else:
            with self._succession.linked_to_launcher(hello.launch_token):
                await answer_launcher(link, self.core, self._adoption, self.status)

    def _on_stop(self, _: Peer, stop: StopJob) -> None:
        self._stop = self._stop or stop
        if stop.failure is not None and self.membership.outcome is None:
            self.life.fail(VoidError(stop.failure))
        elif self.membership.phase is Phase.PREPARING:
            self.life.fail(JobFinishedError("the job was interrupted"))

    # The job, from start to end

    async def _conduct(self) -> None:
        reason = None
        try:
            if self.config.shards:
                await self._prepare()
            await self._train()
            if self.membership.phase is Phase.CLOSING:
                reason = await self._close()
            else:
                await self._checkpoints.write(is_interrupted=True)
                self._announce(Outcome.INTERRUPTED, JobFinishedError("the job was interrupted"))
        except Exception as error:
            self.life.fail(as_void_error(error, VoidError, "the master"))
            if self._stop is not None and self._stop.failure is None:
                self._announce(Outcome.INTERRUPTED, self.life.failure)
            else:
                reason = str(self.life.failure)
                self._announce(Outcome.FAILED, self.life.failure)
        await self.each_second()
        outcome, lost = self.membership.outcome, self._shards.lost
        assert outcome is not None
        summary = Summary(outcome=outcome, reason=reason, status=self.status(), lost_shard=lost)
        text = json.dumps(summary.as_dict(), indent=2)
        await self._insist(output.SUMMARY, partial(self._files.write, output.SUMMARY, text))
        self.summary = summary
        self._succession.run_is_over()

    async def _prepare(self) -> None:
        config = self.config
        own = await self.state.sound_numbers() if self._is_resumed else []
        was_checkpointed = bool(own or self.state.damaged) or self._adoption.has_adopted
        self.identity.was_checkpointed = was_checkpointed
        number = await self._shards.gather(await self.state.loadable_numbers(own))
        if own and (files := self.state.files):
            check = partial(restoring.check_no_work_is_skipped, files, max(own), number)
            await self.life.background.offload(check, config.shards)
        needs_one = not all(driver.recovers_from_peers for driver in self.drivers.provider.drivers)
        if number is None and was_checkpointed and needs_one and not self._shards.went_on:
            raise ConfigurationError(
                f"the run in {config.output} cannot be resumed: no checkpoint is sound on every "
                "node. Start it anew, without --resume"
            )
        self._checkpoints.kept = [kept for kept in own if number and kept <= number]
        if number is not None:
            logger.info("resuming run %s from checkpoint %d", self.identity.run, number)
        restored = await self.state.restore_storage(number)
        await self.start_drivers(restored)
        if restored is not None:
            await self.life.background.offload(restored.settle_on_master, self.core.storage)
        await self._shards.start(number)
        # Without a checkpoint the workers hold all there is, so the first is waited for longer.
        patience = config.failure_timeout if was_checkpointed else config.rejoin_timeout
        self.membership.expect_until(now() + patience)
        self.membership.listening_since(now())
        await self._advance()

    async def _train(self) -> None:
        membership, period = self.membership, self.config.checkpoint_every
        next_checkpoint = now() + period
        while self._stop is None and membership.phase < Phase.CLOSING:
            self.life.check()
            membership.tick(now())
            if membership.may_advance:
                await self._advance()
                self.life.check()
                continue
            if now() >= next_checkpoint:
                self._checkpoints.is_wanted, next_checkpoint = True, now() + period
            if self._checkpoints.is_due:
                self._checkpoints.is_wanted = False
                if self.config.output and membership.by_rank:
                    self._checkpoints.write_meanwhile()
            deadline = membership.deadline
            timeout = min(next_checkpoint, deadline or next_checkpoint) - now()
            await self.life.wait(partial(self._needs_attention, deadline), timeout)

    def _needs_attention(self, deadline: float | None) -> object:
        has_changed = self.membership.may_advance or self.membership.deadline != deadline
        return has_changed or self._stop or self._checkpoints.is_due

    async def _advance(self) -> None:
        """Enter the next phase and tell the drivers, unless a worker has joined in between."""
        membership = self.membership
        async with self._admission.lock, self.router.hook_lock:
            if membership.may_advance:
                membership.advance()
                if membership.phase is Phase.ENDED:
                    # Once workers leave with the final model, no new master may let it change.
                    await self._insist(output.RUN, self._files.write_record)
                if event := membership.phase.event:
                    await self.drivers.tell("on_job_event", event)

    async def _close(self) -> str | None:
        """End a job that has run its course. Gives the reason if it must count as failed."""
        membership = self.membership
        await self._checkpoints.write()
        if lost := list(membership.in_state(NodeState.LOST)):
            logger.warning("the job ends without the workers %s, and what they had not sent", lost)
        if absent := [rank for rank, each in membership.by_rank.items() if not each.peer.id]:
            logger.warning("the scripts of the ranks %s exited without ever joining", absent)
        reasons = [
            f"worker {rank} failed for good, with exit code {worker.exit_code}"
            for rank, worker in membership.in_state(NodeState.FAILED).items()
            if not membership.is_guest(rank)
        ]
        async with self.router.hook_lock:
            updates = self._overview.updates(self.drivers.tally())
        if updates == 0:
            reasons.append("nothing was trained")
        else:
            await self._write_results()
        await self.each_second()  # before workers add what they report after the end
        await self._advance()
        self.life.check()
        self._announce(Outcome.FAILED if reasons else Outcome.FINISHED, None)
        await self._see_workers_off()
        async with self.router.hook_lock:
            if self.drivers.tally().identical is False:
                reasons.append("a worker ended with another model than the master's")
                membership.outcome = Outcome.FAILED
        membership.all_have_left()
        await self._insist(output.RUN, self._files.write_record)
        return "; ".join(reasons) or None

    async def _write_results(self) -> None:
        """The last checkpoint is on the disk, so an interruption may end the wait for room."""
        writes: dict[str, Write] = {}
        if (folder := self.config.output) is not None:
            arrays, background = await self.state.model_arrays(), self.life.background
            path, ask = folder / output.MODEL, self.requests.ask
            writes[str(path)] = partial(write_model, path, arrays, ask, background)
        for what, write in (writes | {"the drivers' results": self._export}).items():
            if not await self._room.insist(what, write, self._is_cut_short_within):
                raise JobFinishedError("the job was interrupted")

    async def _insist(self, name: str, write: Write) -> None:
        await self._room.insist(self._files.describe(name), write, self._is_cut_short_within)

    async def _is_cut_short_within(self, seconds: float) -> bool:
        return await self.life.until(lambda: self._stop or self.life.failure, seconds)

    async def _see_workers_off(self) -> None:
        def remaining(*, certain: bool) -> list[Peer]:
            is_cut_short = self._stop or self.life.failure
            return [] if is_cut_short else self.membership.yet_to_leave(certain=certain)

        timeout = self.config.failure_timeout
        await self.life.until(lambda: not remaining(certain=False), timeout)
        while slow := [f"worker {peer.rank}" for peer in remaining(certain=True)]:
            logger.warning("waiting for %s to take the final model", ", ".join(slow))
            await self.life.until(lambda: not remaining(certain=True), timeout)

    def _announce(self, outcome: Outcome, error: VoidError | None) -> None:
        self.membership.outcome = outcome
        # Workers of an interrupted master keep their copies, and wait for it to be resumed.
        is_resumable = outcome is Outcome.INTERRUPTED and not self.config.shards
        if not is_resumable and not self._adoption.lacks_the_model:
            self._admission.announce(JobEnded(outcome, Fault.of(error) if error else None))

    # Figures

    def status(self) -> JobStatus:
        tally, statistics = self.drivers.figures()
        own = self.own_status(tally, statistics)
        own.address = self.address
        return self._overview.status(own, tally)

    def stats(self) -> dict[str, Any]:
        status = as_json_data(self.status())
        return dict(status.pop("master") | status)

    async def each_second(self) -> None:
        if self.config.output and self.membership.by_rank and self.summary is None:
            await self._files.save_record()
            self.recorder.add(self.identity.me, self.figures.take_unsent())
            status, is_last = as_json_data(self.status()), self.membership.outcome is not None
            await self.life.background.offload(self.recorder.write, status, is_last)
            for path, problem in self.recorder.problems.items():
                self._room.note(str(path), problem)
