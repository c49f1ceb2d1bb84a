"""A rank's moments on its worker's disk. docs/checkpoints.md describes the format."""

import contextlib
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from voidps.errors import ConfigurationError
from voidps.node import json_form
from voidps.node.storage.checkpoint_files import Checkpoint, CheckpointFiles
from voidps.node.storage.output import WORKERS
from voidps.replica.layout import Array, Arrays
from voidps.replica.saved.moment import Moment

KEPT = 3
"""One may go with the master's last checkpoint, one with its next, and one with a stop."""


@dataclass(frozen=True)
class SavedMoment:
    number: int
    moment: Moment
    file: Checkpoint

    def read(self, prefix: str) -> Arrays:
        return {key: tensor.read() for key, tensor in self.file.under(f"{prefix}/").items()}

    def kept(self) -> dict[str, Arrays]:
        """What the providers gave, by their names."""
        names = {key.partition("/")[0] for key in self.file.under("kept/")}
        return {name: self.read(f"kept/{name}") for name in names}


class StateFiles:
    """All methods block."""

    def __init__(self, output: Path, run: str, rank: int) -> None:
        self.folder = output / WORKERS / str(rank)
        self._files = CheckpointFiles(self.folder, run, "worker")

    def newest_first(self) -> Iterator[SavedMoment]:
        """Those that are sound."""
        for number in filter(self._files.is_sound, reversed(self._files.committed_numbers())):
            file = self._files.open(number)
            if (version := file.data["format_version"]) > Moment.format_version:
                raise ConfigurationError(
                    f"a worker's state in {self.folder} has format version {version}, and this "
                    f"voidps reads up to {Moment.format_version}: upgrade it"
                )
            yield SavedMoment(number, json_form(Moment).validate_python(file.data), file)

    def write(self, moment: Moment, arrays: Mapping[str, Array]) -> Callable[[], None]:
        """Hand it to the operating system. The function that is returned waits for the disk."""
        files = self._files
        self.keep_up_to(None)
        number = max(files.numbers(), default=0) + 1
        writer = files.write(number, json.dumps(vars(moment)), arrays)

        def commit() -> None:
            files.commit(number, writer)
            self.keep_up_to(None)

        return commit

    def keep_up_to(self, last: int | None) -> None:
        """Remove those after `last`, those that are unfinished, and all but the newest few."""
        numbers = [n for n in self._files.committed_numbers() if last is None or n <= last]
        with contextlib.suppress(OSError):  # the next save tries again
            self._files.prune(numbers[-KEPT:], shards=0)
