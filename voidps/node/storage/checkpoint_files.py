"""Checkpoints on disk. docs/checkpoints.md describes the format.

A checkpoint is a folder with one safetensors file for the master and one for each shard. A file
counts only once the checksum beside it exists and matches, and the master's is written last.
"""

import contextlib
import hashlib
import json
import logging
import re
import shutil
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from safetensors import SafetensorError, safe_open

from voidps.errors import ConfigurationError
from voidps.node.storage.output import write_atomically
from voidps.node.storage.tensor_file import Array, Form, SavedTensor, TensorWriter, dtype_named

logger = logging.getLogger("voidps")

FORMAT_VERSION = 2
MAX_DATA_IN_HEADER = 16 << 20
"""More JSON than this is stored as a tensor, which is all that version 2 adds."""
STORAGE = "storage/"
_DATA = "data"
_SHARDS_FILE = re.compile(r"shard-(\d+)\.")
_FOLDER = re.compile(r"(?P<number>\d+)-(?P<run>.+)")


@dataclass(frozen=True)
class Checkpoint:
    """One node's file, opened."""

    data: dict[str, Any]
    tensors: dict[str, SavedTensor]

    def under(self, prefix: str) -> dict[str, SavedTensor]:
        keys = (key for key in self.tensors if key.startswith(prefix))
        return {key.removeprefix(prefix): self.tensors[key] for key in keys}


class CheckpointFiles:
    """The files of one node in one run. All methods block."""

    def __init__(self, output: Path, run: str, node: str) -> None:
        self.is_masters = node == node_name(None)
        self._output, self._root, self._run = output, output / "checkpoints", run
        self._node = node

    def of_holders(self, shards: int) -> list["CheckpointFiles"]:
        """Those with the tables, in a job of so many shards."""
        names = map(node_name, range(shards) or [None])
        return [CheckpointFiles(self._output, self._run, name) for name in names]

    @staticmethod
    def latest_run(output: Path) -> str | None:
        found = [(int(match["number"]), match["run"]) for match in _folders(output / "checkpoints")]
        return max(found)[1] if found else None

    def numbers(self) -> list[int]:
        """Those of all folders, sound or not, oldest first."""
        return sorted(int(m["number"]) for m in _folders(self._root) if m["run"] == self._run)

    def committed_numbers(self) -> list[int]:
        return [n for n in self.numbers() if _checksum_path(self._path(n)).exists()]

    def folder(self, number: int) -> Path:
        return self._root / f"{number:06d}-{self._run}"

    def open(self, number: int) -> Checkpoint:
        return _open(self._path(number))

    def shards_in(self, number: int) -> int | None:
        """How many the job had then, by this node's file or else by any other that opens."""
        for path in (self._path(number), *sorted(self.folder(number).glob("*.safetensors"))):
            with contextlib.suppress(OSError, SafetensorError, ValueError, LookupError, TypeError):
                return int(_open(path).data["shards"])
        return None

    def write(self, number: int, data: str, arrays: Mapping[str, Array]) -> TensorWriter:
        """Hand the arrays and the JSON `data` to the operating system. `commit` has to follow."""
        metadata = {"format_version": "1", _DATA: data}
        if len(data) > MAX_DATA_IN_HEADER:
            metadata = {"format_version": "2"}
            arrays = {**arrays, _DATA: np.frombuffer(data.encode(), np.uint8)}
        forms = {key: Form(array.dtype, array.shape) for key, array in arrays.items()}
        metadata["arrays"] = json.dumps({key: [f.dtype.name, f.shape] for key, f in forms.items()})
        writer = TensorWriter(self._path(number), forms, metadata)
        try:
            for key in writer.order:
                writer.write(arrays[key])
        except BaseException:
            writer.discard()
            raise
        return writer

    def commit(self, number: int, writer: TensorWriter) -> None:
        try:
            writer.commit()
        finally:
            writer.discard()
        path = self._path(number)
        write_atomically(_checksum_path(path), _checksum(path) + "\n")

    def prune(self, keep: Collection[int], shards: int) -> None:
        """Remove this node's files of other checkpoints, and folders that end up empty.

        The files of shards that the job no longer has go with them.
        """
        for number in set(self.numbers()) - set(keep):
            folder = self.folder(number)
            for path in folder.glob("*"):
                node, shard = path.name.partition(".")[0], _SHARDS_FILE.match(path.name)
                if node == self._node or (shard and int(shard[1]) >= shards):
                    path.unlink(missing_ok=True)
            if not any(folder.glob("*")):
                shutil.rmtree(folder, ignore_errors=True)

    def is_sound(self, number: int) -> bool:
        path = self._path(number)
        try:
            if _checksum_path(path).read_bytes().strip() == _checksum(path).encode():
                return True
            cause = "its checksum does not match"
        except OSError as error:
            cause = f"{error.filename}: {error.strerror}"
        logger.warning("skipping the damaged checkpoint %s: %s", path, cause)
        return False

    def _path(self, number: int) -> Path:
        return self.folder(number) / f"{self._node}.safetensors"


def node_name(shard: int | None) -> str:
    return "master" if shard is None else f"shard-{shard}"


def _open(path: Path) -> Checkpoint:
    with safe_open(path, "numpy") as file:
        metadata = file.metadata()
    if int(metadata["format_version"]) > FORMAT_VERSION:
        raise ConfigurationError(
            f"{path} has format version {metadata['format_version']}, and this voidps reads up "
            f"to {FORMAT_VERSION}: upgrade it"
        )
    tensors = {
        key: SavedTensor(dtype_named(dtype), tuple(shape), path, key)
        for key, (dtype, shape) in json.loads(metadata["arrays"]).items()
    }
    data = metadata[_DATA] if _DATA in metadata else tensors.pop(_DATA).read().tobytes()
    return Checkpoint(json.loads(data), tensors)


def _folders(root: Path) -> list[re.Match[str]]:
    return [match for path in root.glob("*") if (match := _FOLDER.fullmatch(path.name))]


def _checksum_path(path: Path) -> Path:
    return path.with_suffix(".xxh3")


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()
