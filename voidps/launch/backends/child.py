"""One process under a keeper, as an asyncio program sees it."""

import asyncio
import contextlib
import json
import os
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from voidps.launch.backends import keeper
from voidps.launch.nodes import Urgency


class Child(asyncio.SubprocessProtocol):
    """Without `on_output` the process shares our standard output and error.

    `behind_decoy` is for a parent whose children are killed with it, as the keeper must not be.
    """

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        on_output: Callable[[bytes], None] | None = None,
        folder: Path | None = None,
        behind_decoy: bool = False,
    ) -> None:
        self._folder, self._flags = folder, [keeper.DECOY] * behind_decoy
        self._environment = {**environment, keeper.COMMAND: json.dumps(command)}
        self._on_output = on_output
        self._transport: asyncio.SubprocessTransport | None = None
        self._early_stop: Urgency | None = None
        self._ended = asyncio.Event()

    async def run(self) -> int:
        """The exit code, or minus the signal. By then no descendant is left."""
        captured = self._on_output is not None
        transport, _ = await asyncio.get_running_loop().subprocess_exec(
            lambda: self,
            *keeper.RUN,
            *self._flags,
            cwd=self._folder,
            env=self._environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE if captured else None,
            stderr=subprocess.STDOUT if captured else None,
            process_group=0,  # Ctrl-C reaches only the launcher, which stops nodes in order
        )
        try:
            await self._ended.wait()
        except asyncio.CancelledError:
            self.stop(Urgency.INSIST)
            await self._ended.wait()
            raise
        finally:
            transport.close()
        return transport.get_returncode() or 0

    def stop(self, urgency: Urgency) -> None:
        if self._transport is None:
            self._early_stop = urgency
        elif urgency is not Urgency.INSIST:
            self.send_signal(signal.SIGTERM if urgency is Urgency.ASK else keeper.KILL_REQUEST)
        elif lifeline := self._transport.get_pipe_transport(0):
            lifeline.close()

    def send_signal(self, number: int) -> None:
        if self._transport is not None and self._transport.get_returncode() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._transport.get_pid(), number)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.SubprocessTransport)
        self._transport = transport
        if self._early_stop is not None:
            self.stop(self._early_stop)

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        assert self._on_output is not None
        self._on_output(data)

    def process_exited(self) -> None:
        # If the keeper itself was killed, its process group is still there.
        assert self._transport is not None
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._transport.get_pid(), signal.SIGKILL)
        self.stop(Urgency.INSIST)  # if it was the decoy, the keeper is still there

    def connection_lost(self, exc: Exception | None) -> None:
        self._ended.set()
