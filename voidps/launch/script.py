"""One worker's script without a supervisor, as `voidps node --role worker` runs it."""

import asyncio
import contextlib
import secrets
import signal

from voidps.config import VoidConfiguration
from voidps.errors import HandshakeError, PeerLostError, VoidError
from voidps.launch.backends.child import Child
from voidps.launch.endings import BAD_USAGE, EXIT_CODES, Exit
from voidps.launch.master_link import dialling_quietly
from voidps.launch.nodes import NodeName, NodeSpec, Urgency
from voidps.node import JobControl, Outcome

_NOTICE_SECONDS = 2.0  # how long the command lingers if the master has gone
_SECONDS_BETWEEN_ATTEMPTS = 0.1


async def run_script(config: VoidConfiguration) -> Exit:
    """Run the script on our own terminal, pass signals on, and tell the master how it ended."""
    # Only the master knows which rank the script got, and it finds the script by this token.
    config = config.replace(launch_token=secrets.token_hex(8))
    node = NodeSpec(NodeName("worker"), config)
    child = Child(node.command(), node.environment({}))
    signals: list[int] = []

    def pass_on(number: int) -> None:
        if signals:
            child.stop(Urgency.KILL)
        else:
            child.send_signal(number)
        signals.append(number)

    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, pass_on, number)
    link = asyncio.create_task(_keep_link(config, child))
    code = await child.run()
    if not signals and not link.done():
        with contextlib.suppress(VoidError):
            async with JobControl(config.replace(connect_timeout=_NOTICE_SECONDS)) as job:
                await job.script_exited(None, code, token=config.launch_token)
    link.cancel()
    await asyncio.wait([link])
    if not link.cancelled():
        link.result()
    if signals:
        # Taking a machine away is no failure of the job.
        return Exit(EXIT_CODES[Outcome.INTERRUPTED], outcome=Outcome.INTERRUPTED)
    if code == 0:
        return Exit(0, outcome=Outcome.FINISHED)
    ours = code if code == BAD_USAGE else EXIT_CODES[Outcome.FAILED]
    return Exit(ours, f"the script failed: {Exit(code)}", Outcome.FAILED)


async def _keep_link(config: VoidConfiguration, child: Child) -> None:
    """Show each master that the script is still there, and may ask for another run.

    A wrong secret is the command's to report, without a traceback from the script.
    """
    with dialling_quietly():
        while True:
            try:
                async with JobControl(config) as job:
                    await job.stay_linked()
            except PeerLostError:
                await asyncio.sleep(_SECONDS_BETWEEN_ATTEMPTS)
            except HandshakeError:
                child.stop(Urgency.KILL)
                raise
