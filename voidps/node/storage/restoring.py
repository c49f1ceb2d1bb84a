"""Which checkpoints a node can go on from, and what it takes from one. All functions block."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from voidps.errors import ConfigurationError
from voidps.node.storage.arrays import SavedArray, Storage
from voidps.node.storage.checkpoint_files import STORAGE, Checkpoint, CheckpointFiles
from voidps.node.storage.resharding import Resharding


@dataclass(frozen=True)
class Restored:
    tables: dict[str, SavedArray]
    unexported: list[str]
    trained: int
    sources: list[Checkpoint]
    """The files with the drivers' state. A later one's keys replace an earlier one's."""
    resharding: Resharding | None = None
    gave_tables_away: bool = False
    """A master's, whose tables are now the shards'."""

    def state_of(self, driver: str) -> dict[str, Any]:
        sources = [each for each in self.sources if driver in each.data["drivers"]]
        if not sources:
            saved = sorted(self.sources[0].data["drivers"])
            raise ConfigurationError(f"the checkpoint is of {saved}, and lacks {driver}")
        state: dict[str, Any] = {}
        for source in sources:
            state |= source.data["drivers"][driver]
            state |= {key: each.read() for key, each in source.under(f"drivers/{driver}/").items()}
        return state

    def settle_on_master(self, storage: Storage) -> None:
        """Once its drivers have started."""
        if self.gave_tables_away:
            storage.drop_unread(self.tables)
        if self.resharding is not None:
            self.resharding.settle(storage, self.resharding.taken())


def loadable_numbers(files: CheckpointFiles, sound: Collection[int], shards: int) -> list[int]:
    """For a holder whose own files of the checkpoints `sound` are."""

    def is_loadable(number: int) -> bool:
        saved = files.shards_in(number)
        if saved is None or saved == shards:
            return number in sound
        has_own = number in sound or not files.is_masters
        return has_own and all(each.is_sound(number) for each in files.of_holders(saved))

    return list(filter(is_loadable, files.numbers()))


def check_no_work_is_skipped(
    files: CheckpointFiles, newest: int, chosen: int | None, shards: int
) -> None:
    """On the master. Files that a change of `shards` needs are more likely elsewhere than lost."""
    saved = files.shards_in(newest)
    if chosen != newest and saved is not None and saved != shards:
        needed = "shard-*.safetensors and shard-*.xxh3" if saved else "master.*"
        raise ConfigurationError(
            f"the last checkpoint was cut with `shards: {saved}`. To go on with {shards}, "
            f"{'every shard' if shards else 'the master'} needs all of the files {needed} in "
            f"{files.folder(newest)}, and some are missing or damaged. Copy them from the old "
            f"machines into that folder on each new one, or resume with `shards: {saved}`"
        )


def restore(files: CheckpointFiles, number: int, shards: int, index: int | None) -> Restored:
    """`index` is the node's among the holders, if it is one."""
    saved = files.shards_in(number)
    if saved is None or saved == shards or index is None:
        own = files.open(number)
        tables: dict[str, SavedArray] = {**own.under(STORAGE)}
        gave_away = saved == 0 and index is None
        return Restored(tables, own.data["unexported"], own.data["trained"], [own], None, gave_away)
    earlier, count = [each.open(number) for each in files.of_holders(saved)], max(shards, 1)
    masters = [files.open(number)] if files.is_masters else []
    resharding = Resharding(earlier, index, count)
    tables = {name: t for each in masters for name, t in each.under(STORAGE).items()}
    # The master goes on counting the requests that it led itself.
    counted = masters + (earlier[index::count] if saved else [])
    return Restored(
        tables | resharding.shares,
        [name for each in earlier + masters for name in each.data["unexported"]],
        sum(each.data["trained"] for each in counted),
        [*masters, earlier[index % len(earlier)]],
        resharding,
    )
