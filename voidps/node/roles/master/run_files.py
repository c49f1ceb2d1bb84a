"""The master's small files. Among them is the record of the membership that outlives it."""

import asyncio
import enum
import logging
from pathlib import Path

from voidps.errors import ConfigurationError
from voidps.node.job import Phase
from voidps.node.membership import Participant
from voidps.node.peers import NodeRole, Peer
from voidps.node.plugin.context import NodeCore
from voidps.node.plugin.provider import TrainerProvider
from voidps.node.storage import output
from voidps.node.storage.checkpoint_files import CheckpointFiles
from voidps.node.storage.room import Room, disk_fault

logger = logging.getLogger("voidps")


class Beginning(enum.Enum):
    """Where a master's run comes from."""

    NEW = enum.auto()
    RESUMED = enum.auto()
    ADOPTED = enum.auto()


class RunFiles:
    def __init__(self, core: NodeCore, provider: TrainerProvider, room: Room) -> None:
        self.archived_runs: set[str] = set()
        """Those that were moved aside in this output, and can be resumed there."""
        self._core, self._provider, self._room = core, provider, room
        self._saving = asyncio.Lock()
        self._saved: output.RunRecord | None = None

    async def find_run(self, beginning: Beginning) -> output.RunRecord | None:
        """Make the folder ready, and give the run to resume from it, if there is one."""
        folder = self._core.config.output
        if folder is not None:
            return await self._core.life.background.offload(self._find_run, folder, beginning)
        if beginning is Beginning.RESUMED:
            raise ConfigurationError("a run can be resumed only from an `output` folder")
        return None

    async def open(self, earlier: output.RunRecord | None) -> None:
        """Settle which run this is: an earlier master's, or a new one."""
        core = self._core
        record = earlier or output.RunRecord(core.transport.new_id(), generation=0)
        core.identity.run, core.identity.generation = record.run, record.generation + 1
        ranks = {
            each.rank: Participant(
                Peer(each.worker, NodeRole.WORKER, each.rank),
                each.launch_token,
                has_relay=each.has_relay,
            )
            for each in record.seats
        }
        awaited = {each.rank for each in record.seats if each.is_linked}
        phase = Phase.TRAINING if record.is_started else Phase.WAITING
        core.membership.recover(ranks, awaited, Phase.ENDED if record.is_sealed else phase)
        await self.save_record()

    async def save_record(self) -> None:
        """On a full disk it is left for the next call."""
        await self._room.attempt(self.describe(output.RUN), self.write_record)

    async def write_record(self) -> None:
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
            if record != self._saved:
                await self.write(output.RUN, record.to_json())
                self._saved = record

    async def write(self, name: str, text: str) -> None:
        """It raises a disk's fault. Any other problem costs only the file."""
        if (folder := self._core.config.output) is not None:
            offload = self._core.life.background.offload
            try:
                await offload(output.write_atomically, folder / name, text + "\n")
            except OSError as error:
                if disk_fault(error):
                    raise
                logger.warning("cannot write %s: %s", folder / name, error.strerror)

    def describe(self, name: str) -> str:
        return str((self._core.config.output or Path()) / name)

    def _find_run(self, folder: Path, beginning: Beginning) -> output.RunRecord | None:
        if beginning is Beginning.NEW:
            output.archive_earlier_run(folder)
        self.archived_runs = output.archived_runs(folder)
        if beginning is Beginning.NEW:
            return None
        record = output.read_run_record(folder)
        if record is None and (run := CheckpointFiles.latest_run(folder)):
            record = output.RunRecord(run, is_started=True)
        if beginning is Beginning.ADOPTED:
            # A run that no worker ever joined is only a master that was started by mistake.
            if (record and (record.seats or record.is_started)) or (folder / output.MODEL).exists():
                raise ConfigurationError(
                    f"{folder} holds a run's files, and --adopt is for a master that has none. "
                    "--resume continues that run, from its workers' copies if they are newer. "
                    "To adopt another, choose another `output`"
                )
            record = None
        elif record is None and not self._core.membership.supervised:
            raise ConfigurationError(
                f"there is no run to resume in {folder}. If its files are lost and its workers "
                "are alive, --adopt takes it over from them"
            )
        output.prepare_folder(folder)
        return record


def _record_of(rank: int, worker: Participant) -> output.RankRecord:
    who = (rank, worker.peer.id, worker.launch_token, worker.state.value)
    return output.RankRecord(
        *who, worker.may_be_alive, worker.said_goodbye, worker.exit_code, worker.has_relay
    )
