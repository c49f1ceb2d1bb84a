"""The master's part in a script that trains several models in turn, each in a run of its own.

A run has its own master. A worker's greeting names the runs that its process has finished. If this
run is among them, the worker is kept waiting until it is over, and then dials its successor.
"""

import contextlib
from collections.abc import Iterator

from voidps.errors import HandshakeError, PeerLostError
from voidps.node.job import Phase
from voidps.node.plugin.context import NodeCore
from voidps.node.protocol import Hello


class Succession:
    def __init__(self, core: NodeCore) -> None:
        self.finished_runs: tuple[str, ...] = ()
        """Those of a script that has asked for the next run, this one included."""
        self._core = core
        self._is_over = False
        self._launchers: list[str | None] = []

    async def check(self, hello: Hello) -> None:
        """Raise unless this is the run that the node's script has come to."""
        core, earlier = self._core, self._core.config.finished_runs
        if hello.run or hello.is_observer:
            return
        if len(hello.finished_runs) < len(earlier):
            raise HandshakeError(
                f"the job is at its model number {len(earlier) + 1}, and this script at number "
                f"{len(hello.finished_runs) + 1}. A script cannot catch up on finished runs: "
                "start the whole job again with --resume"
            )
        if core.identity.run not in hello.finished_runs:
            return
        if core.membership.run_phase is Phase.ENDED or core.membership.phase is Phase.ENDED:
            self.finished_runs = hello.finished_runs
            await core.life.wait(lambda: self._is_over)
            raise PeerLostError("this script has finished that run, and no other has begun")
        if core.membership.supervised:
            raise HandshakeError(
                "this script has finished the run that the master has resumed: "
                "start the whole job again with --resume"
            )

    @contextlib.contextmanager
    def linked_to_launcher(self, token: str | None) -> Iterator[None]:
        """`voidps node` keeps a link for as long as its script runs."""
        self._launchers.append(token)
        try:
            yield
        finally:
            self._launchers.remove(token)
            self._core.life.wake()

    def run_is_over(self) -> None:
        self._is_over = True

    @property
    def is_settled(self) -> bool:
        """Whether a script has asked for the next run, or none is left that could."""
        membership, workers = self._core.membership, self._core.config.workers
        return bool(self.finished_runs) or not any(
            worker.exit_code is None
            and (membership.supervised or _launcher_of(worker.launch_token) in self._launchers)
            for rank, worker in membership.by_rank.items()
            if rank < workers
        )


def _launcher_of(token: str | None) -> str:
    """A script's token is its launcher's, a slash, and its number there."""
    return (token or "").partition("/")[0]
