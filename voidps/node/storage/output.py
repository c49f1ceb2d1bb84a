"""The small files in a job's output folder. All functions block."""

import functools
import itertools
import logging
import os
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from voidps.errors import ConfigurationError
from voidps.node.storage.room import FULL

logger = logging.getLogger("voidps")

MODEL = "model.safetensors"
SUMMARY = "summary.json"
METRICS = "metrics.jsonl"
TENSORBOARD = "tensorboard"
RUN = "run.json"
WORKERS = "workers"


@dataclass
class RankRecord:
    rank: int
    worker: str = ""
    launch_token: str | None = None
    standing: str = "lost"
    is_linked: bool = False
    """Whether the next master is to expect it back."""
    said_goodbye: bool = False
    exit_code: int | None = None
    has_relay: bool = False


@dataclass
class RunRecord:
    """run.json: what a new master needs to know at once. The fields' names are the format."""

    run: str
    generation: int = 1
    is_started: bool = False
    is_sealed: bool = False
    seats: list[RankRecord] = field(default_factory=list)
    results: list[str] = field(default_factory=list)
    """The drivers' own files in the output folder."""
    format_version: int = 1

    def to_json(self) -> str:
        return json_form(RunRecord).dump_json(self, indent=2).decode()


@functools.cache
def json_form(kind: type) -> TypeAdapter[Any]:
    """Converts a dataclass to and from JSON. It is slow to build, so that waits for first use."""
    return TypeAdapter(kind)


def read_run_record(output: Path) -> RunRecord | None:
    try:
        record: RunRecord = json_form(RunRecord).validate_json((output / RUN).read_bytes())
        return record
    except FileNotFoundError:
        return None
    except (OSError, ValidationError):
        logger.warning("ignoring %s, which is damaged or cannot be read", output / RUN)
        return None


def prepare_folder(output: Path) -> None:
    try:
        output.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=output).close()
    except OSError as error:
        if error.errno not in FULL:  # room may come, and workers may be waiting for this master
            raise _unwritable(output, error) from None


def _unwritable(output: Path, error: OSError) -> ConfigurationError:
    return ConfigurationError(f"cannot write to the output {output}: {error.strerror}")


def holds_a_run(output: Path) -> bool:
    return any(os.path.exists(output / name) for name in (RUN, "checkpoints"))


def archived_runs(output: Path) -> set[str]:
    records = (read_run_record(place) for place in output.glob("earlier/*/"))
    return {record.run for record in records if record}


def archive_earlier_run(output: Path) -> Path | None:
    """Move an earlier run's files, if there are any, to `earlier/N`, which is returned."""
    prepare_folder(output)
    record = read_run_record(output)
    # Without a sign of a run, the folders may be the user's own. Only what would be replaced moves.
    names = [MODEL, SUMMARY, METRICS, RUN]
    if (output / RUN).exists() or any(output.glob("checkpoints/*/*.xxh3")):
        names += ["checkpoints", WORKERS, "logs", TENSORBOARD, *(record.results if record else ())]
        names += [path.parent.name for path in output.glob(f"run-[0-9]*/{RUN}")]
    if not (found := [name for name in names if (output / name).exists()]):
        return None
    places = (output / "earlier" / str(number) for number in itertools.count(1))
    place = next(place for place in places if not place.exists())
    try:
        place.mkdir(parents=True)
    except OSError as error:
        raise _unwritable(output, error) from None
    for name in found:
        (output / name).rename(place / name)
    logger.warning("moved the earlier run's files to %s", place)
    if record is not None and record.is_started and MODEL not in found:
        logger.warning("that run had not finished: `--resume --set output=%s` continues it", place)
    return place


def write_atomically(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.partial")
    try:
        with partial.open("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def append_whole(path: Path, data: bytes) -> None:
    """If not all of `data` can be written, none of it stays."""
    size = path.stat().st_size if path.exists() else 0
    try:
        with path.open("ab") as file:
            file.write(data)
    except OSError:
        if path.exists():
            os.truncate(path, size)
        raise
