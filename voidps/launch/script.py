"""One worker's script without a supervisor, as `voidps node --role worker` runs it."""

import asyncio
import contextlib
import os
import secrets
import signal

from voidps.config import VoidConfiguration
from voidps.errors import VoidError
from voidps.launch import nodes
from voidps.launch.child import Child, Urgency
from voidps.launch.master_link import dialling_quietly
from voidps.launch.nodes import Exit
from voidps.node import JobControl

# After a job that ended well the master is gone, so this is how long the command lingers.
_NOTICE_SECONDS = 2.0


async def run_script(config: VoidConfiguration) -> Exit:
    """Run the script on our own terminal, pass signals on, and tell the master how it ended."""
    # Only the master knows which rank the script got, and it finds the script by this token.
    config = config.replace(launch_token=secrets.token_hex(8))
    child = Child()
    signals: list[int] = []

    def pass_on(number: int) -> None:
        if signals:
            child.stop(Urgency.KILL)
        else:
            child.send_signal(number)
        signals.append(number)

    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, pass_on, number)
    code = await child.run(
        nodes.command("worker", config), nodes.environment("worker", config, os.environ)
    )
    if signals:
        # Taking a machine away is no failure of the job.
        return Exit(nodes.EXIT_CODES["interrupted"], outcome="interrupted")
    with contextlib.suppress(VoidError), dialling_quietly():
        async with JobControl(config.replace(connect_timeout=_NOTICE_SECONDS)) as job:
            await job.script_exited(None, code, token=config.launch_token)
    if code == 0:
        return Exit(0, outcome="finished")
    return Exit(nodes.EXIT_CODES["failed"], f"the script failed: {Exit(code)}", "failed")
