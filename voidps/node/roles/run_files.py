"""The master's small files. Among them is the record of the membership that outlives it."""

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path

from voidps.errors import ConfigurationError
from voidps.node.job import Phase
from voidps.node.membership import Participant
from voidps.node.peers import NodeRole, Peer
from voidps.node.plugin.context import NodeCore
from voidps.node.plugin.provider import TrainerProvider
from voidps.node.storage import output
from voidps.node.storage.checkpoint_files import CheckpointFiles

logger = logging.getLogger("voidps")


class RunFiles:
    def __init__(self, core: NodeCore, provider: TrainerProvider) -> None:
        self._core, self._provider = core, provider
        self._saving = asyncio.Lock()

    async def open(self, *, resume: bool) -> bool:
        """Settle which run this is. True if it is an earlier master's."""
        core = self._core
        found = await core.life.background.offload(self._find_run, resume)
        record = found or output.RunRecord(core.transport.new_id(), generation=0)
        core.identity.run, core.identity.generation = record.run, record.generation + 1
        ranks = {
            each.rank: Participant(Peer(each.worker, NodeRole.WORKER, each.rank), each.launch_token)
            for each in record.seats
        }
        awaited = {each.rank for each in record.seats if each.is_linked}
        phase = Phase.TRAINING if record.is_started else Phase.WAITING
        core.membership.recover(ranks, awaited, Phase.ENDED if record.is_sealed else phase)
        await self.save_record()
        return found is not None

    async def save_record(self) -> None:
        config, identity, membership = self._core.config, self._core.identity, self._core.membership
        if config.output is None:
            return
        async with self._saving:
            results = (path for d in self._provider.drivers for path in d.result_files(config))
            record = output.RunRecord(
                identity.run,
                identity.generation,
                membership.run_phase.is_started,
                membership.run_phase is Phase.ENDED,
                [_record_of(rank, worker) for rank, worker in membership.by_rank.items()],
                [path.name for path in results if path.parent == config.output],
            )
            await self.write(output.RUN, output.write_atomically, record.to_json())

    async def write(self, name: str, write: Callable[[Path, str], None], text: str) -> None:
        if (folder := self._core.config.output) is not None:
            try:
                await self._core.life.background.offload(write, folder / name, text + "\n")
            except OSError as error:
                logger.warning("cannot write %s: %s", folder / name, error.strerror)

    def _find_run(self, resume: bool) -> output.RunRecord | None:
        folder = self._core.config.output
        if not resume:
            if folder is not None:
                output.archive_earlier_run(folder)
            return None
        if folder is None:
            raise ConfigurationError("a run can be resumed only from an `output` folder")
        record = output.read_run_record(folder)
        if record is None and (run := CheckpointFiles.latest_run(folder)):
            record = output.RunRecord(run, is_started=True)
        if record is None and not self._core.membership.supervised:
            raise ConfigurationError(f"there is no run to resume in {folder}")
        output.prepare_folder(folder)
        return record


def _record_of(rank: int, worker: Participant) -> output.RankRecord:
    who = (rank, worker.peer.id, worker.launch_token, worker.state.value)
    return output.RankRecord(*who, worker.may_be_alive, worker.said_goodbye, worker.exit_code)
