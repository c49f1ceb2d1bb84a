"""Workers without a supervisor, as `voidps node --role worker` runs them. None is restarted."""

import asyncio
import contextlib
import functools
import secrets
import signal
from collections.abc import Callable

from voidps.config import VoidConfiguration
from voidps.errors import HandshakeError, PeerLostError, VoidError
from voidps.launch.backends.child import Child
from voidps.launch.cores import usable_cores
from voidps.launch.endings import BAD_USAGE, EXIT_CODES, Exit
from voidps.launch.master_link import dialling_quietly
from voidps.launch.nodes import SUPERVISED, NodeName, NodeSpec, Urgency, thread_limits
from voidps.launch.output import NodeOutput
from voidps.launch.own_relay import own_relay
from voidps.node import JobControl, Outcome

_NOTICE_SECONDS = 2.0  # how long the command lingers if the master has gone
_SECONDS_BETWEEN_ATTEMPTS = 0.1


async def run_script(config: VoidConfiguration) -> Exit:
    """Run one script on our own terminal."""
    workers = _Workers(config)
    workers.add("the script", config)
    return await workers.run()


async def run_machine(
    config: VoidConfiguration, count: int, show: Callable[[str, str], None]
) -> Exit:
    """Run `count` workers behind a relay of their own. `show` gets a node's name and a line."""
    workers = _Workers(config)
    added = thread_limits(usable_cores() // count) | SUPERVISED
    async with own_relay(config, show) as relayed:
        for local_rank in range(count):
            rank = None if config.rank is None else config.rank + local_rank
            name = f"local rank {local_rank}" if rank is None else f"worker {rank}"
            output = NodeOutput(None, functools.partial(show, name), lambda _: None)
            workers.add(name, relayed.replace(rank=rank, local_rank=local_rank), added, output)
        return await workers.run()


class _Workers:
    """Passes signals on to them, and tells the master how each has ended."""

    def __init__(self, config: VoidConfiguration) -> None:
        self._config = config.replace(launch_token=secrets.token_hex(8))
        self._children: list[Child] = []
        self._lives: list[Callable[[], asyncio.Task[None]]] = []
        self._failures: list[Exit] = []
        self._is_signalled = self._is_refused = False
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, self._pass_on, number)

    def add(
        self,
        name: str,
        config: VoidConfiguration,
        added: dict[str, str] | None = None,
        output: NodeOutput | None = None,
    ) -> None:
        # Only the master knows which rank the worker got, and it finds the worker by this token.
        token = f"{self._config.launch_token}/{len(self._children)}"
        node = NodeSpec(NodeName("worker"), config.replace(launch_token=token))
        on_output = None if output is None else output.feed
        child = Child(node.command(), node.environment(added or {}), on_output)
        self._children.append(child)
        self._lives.append(lambda: asyncio.create_task(self._watch(name, token, child, output)))

    async def run(self) -> Exit:
        if not self._is_signalled:
            link = asyncio.create_task(self._keep_link())
            await asyncio.gather(*(begin() for begin in self._lives))
            link.cancel()
            await asyncio.wait([link])
            if not link.cancelled():
                link.result()
        if self._is_signalled:
            # Taking a machine away is no failure of the job.
            return Exit(EXIT_CODES[Outcome.INTERRUPTED], outcome=Outcome.INTERRUPTED)
        if not self._failures:
            return Exit(0, outcome=Outcome.FINISHED)
        causes = "\n".join(failure.cause for failure in self._failures)
        return Exit(self._failures[0].code, causes, Outcome.FAILED)

    def _pass_on(self, number: int) -> None:
        for child in self._children:
            if self._is_signalled:
                child.stop(Urgency.KILL)
            else:
                child.send_signal(number)
        self._is_signalled = True

    async def _watch(self, name: str, token: str, child: Child, output: NodeOutput | None) -> None:
        code = await child.run()
        ending = output.close(code) if output else Exit(code)
        if code != 0:
            ours = BAD_USAGE if ending.misconfigured or code == BAD_USAGE else 1
            self._failures.append(Exit(ours, f"{name} failed: {ending}"))
        if not self._is_signalled and not self._is_refused:
            with contextlib.suppress(VoidError):
                async with JobControl(self._config.replace(connect_timeout=_NOTICE_SECONDS)) as job:
                    await job.script_exited(None, code, token=token)

    async def _keep_link(self) -> None:
        """Show each master that scripts are still there, and may ask for another run.

        A wrong secret is the command's to report, without a traceback from each script.
        """
        with dialling_quietly():
            while True:
                try:
                    async with JobControl(self._config) as job:
                        await job.stay_linked()
                except PeerLostError:
                    await asyncio.sleep(_SECONDS_BETWEEN_ATTEMPTS)
                except HandshakeError:
                    self._is_refused = True
                    for child in self._children:
                        child.stop(Urgency.KILL)
                    raise
