"""The shell around `RestartPolicy`: it owns the processes, the timer and the line to the master."""

import asyncio
import functools
import signal
from collections.abc import Callable, Coroutine
from typing import Protocol

from voidps.config import Address, VoidConfiguration
from voidps.config.later_runs import run_after
from voidps.launch import policy, relays
from voidps.launch.backends.backend import Backend, NodeProcess
from voidps.launch.endings import JobEnding
from voidps.launch.master_link import MasterLink
from voidps.launch.nodes import MASTER, NodeName, NodeSpec, with_port
from voidps.launch.output import NodeOutput
from voidps.launch.run_folder import log_path
from voidps.node import JobStatus, Summary
from voidps.node.concurrency import now


class JobView(Protocol):
    """Whoever shows the job to the user. All text may come from peers."""

    def output(self, node: NodeName, line: str) -> None: ...

    def notice(self, message: str) -> None: ...

    def status(self, status: JobStatus) -> None: ...


class Supervisor:
    def __init__(
        self, config: VoidConfiguration, backend: Backend, view: JobView, resume: bool
    ) -> None:
        self.policy = policy.RestartPolicy(config, resume, holds_port=backend.holds_port)
        self.summary: Summary | None = None  # from the last master, if it lived to write one
        self._config = config
        self._finished_runs: tuple[str, ...] = ()
        self._backend = backend
        self._view = view
        self._processes: dict[NodeName, NodeProcess] = {}
        self._relay_addresses: dict[int | None, str] = {}
        self._link: tuple[MasterLink, asyncio.Task[None]] | None = None
        self._tasks = asyncio.TaskGroup()
        # Each event is a call into the policy, made when its turn comes.
        self._events: asyncio.Queue[Callable[[], list[policy.Action]]] = asyncio.Queue()
        self._events.put_nowait(self.policy.begin)

    @property
    def run_config(self) -> VoidConfiguration:
        """That of the run that the scripts have come to."""
        return run_after(self._finished_runs, self._config)

    async def run(self) -> JobEnding:
        """Run every node until the job ends. It takes over SIGINT and SIGTERM meanwhile."""
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, self._interrupt)
        async with self._tasks:
            while (ending := self.policy.ending) is None:
                try:
                    async with asyncio.timeout_at(self.policy.deadline):
                        event = await self._events.get()
                except TimeoutError:
                    event = self.policy.deadline_passed
                for action in event():
                    self._perform(action)
        return ending

    def _interrupt(self) -> None:
        self._events.put_nowait(lambda: self.policy.interrupt(now()))

    def _perform(self, action: policy.Action) -> None:
        match action:
            case policy.Start(node, resume):
                self._tasks.create_task(self._start(node, resume))
            case policy.Stop(node, urgency):
                self._processes[node].stop(urgency)
            case policy.GiveUpRelay(number):
                self._relay_addresses.pop(number, None)
            case policy.Say(text):
                self._view.notice(text)
            case _ if self._link is not None:
                self._link[0].tell(action)

    def _start(self, node: NodeName, resume: bool) -> Coroutine[None, None, None]:
        output = NodeOutput(
            log_path(self._config, node),
            functools.partial(self._show, node),
            functools.partial(self._listening, node),
        )
        spec = NodeSpec(node, self._config_of(node), resume)
        process = self._processes[node] = self._backend.process(spec, output.feed)
        return self._watch(node, process, output)

    def _config_of(self, node: NodeName) -> VoidConfiguration:
        if node == MASTER:
            return self.run_config
        config = self._config.replace(rank=node.rank, bind=None, advertise=None)
        addresses = self._relay_addresses
        if node.role == "relay":
            first = relays.first_address(node.rank, config)
            return config.replace(relay=addresses.get(node.rank, first))
        if config.relays:
            config = config.replace(relay=addresses.get(relays.relay_of(node.rank, config)))
        return config.replace(local_rank=node.rank)

    async def _watch(self, node: NodeName, process: NodeProcess, output: NodeOutput) -> None:
        ending = output.close(await process.run())
        if node == MASTER and self._link is not None:
            self.summary = ending.summary
            self._link[1].cancel()
            self._link = None
        if ending.finished_runs and not self.policy.interrupted:
            self._finished_runs, self.summary = ending.finished_runs, None
        self._events.put_nowait(lambda: self.policy.exited(node, ending, now()))

    def _show(self, node: NodeName, line: str) -> None:
        # On an interrupt, scripts save and may have something to say. Without scripts, or with
        # shards, a node only reports that the job went away, as relays do. That stays in its log.
        saves = node.role == "worker" and self._config.script_arguments and not self._config.shards
        if node == MASTER or saves or not self.policy.interrupted:
            self._view.output(node, line)

    def _listening(self, node: NodeName, address: str) -> None:
        if node == MASTER:
            self._master_listening(address)
        elif node.role == "relay":
            self._relay_addresses[node.rank] = address
            self._events.put_nowait(lambda: self.policy.relay_listening(node))

    def _master_listening(self, address: str) -> None:
        self._config = with_port(self._config, Address.parse(address).port)
        self._view.notice(f"the master is at {self._config.master}")
        link = MasterLink(self._config, self._master_reported, self._master_heard)
        self._link = link, self._tasks.create_task(self._follow_master(link))
        self._events.put_nowait(lambda: self.policy.master_listening(now()))

    async def _follow_master(self, link: MasterLink) -> None:
        await link.run()
        self._events.put_nowait(lambda: self.policy.silent(MASTER))

    def _master_reported(self, status: JobStatus) -> None:
        self._view.status(status)
        states = {worker.rank or 0: worker.state for worker in status.workers}
        self._events.put_nowait(lambda: self.policy.workers_seen(states, now()))
        if not status.is_over:
            serving = {relay.rank or 0: relay.state for relay in status.relays}
            self._events.put_nowait(lambda: self.policy.relays_seen(serving, now()))
        if status.waiting_for_room:
            self._events.put_nowait(lambda: self.policy.master_lacks_room(now()))

    def _master_heard(self, notice: policy.TellExit, job_over: bool) -> None:
        self._events.put_nowait(lambda: self.policy.master_heard(notice, job_over))
