"""The entries since the last checkpoint, on the master's disk. All methods block.

With them a restarted master comes by the workers' model without fetching it, and can send each
worker the entries that it lacks. The journal is only a cache, and no stored format: it is read only
while workers of the run are alive. It is never synced, and whatever is missing or damaged ends
it there. The model is then fetched as it would be without one.

Each checkpoint begins a file, and so does a master that goes on from the journal. A record is the
number of its frames, a checksum of them, their sizes, and the frames of one `Logged`.
"""

import contextlib
import itertools
import logging
import shutil
import struct
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import xxhash

from voidps.errors import ProtocolError
from voidps.replica.log.algorithm import Algorithm
from voidps.replica.log.copy import Copy
from voidps.replica.log.entries import Entry
from voidps.replica.log.protocol import Position, entry_size
from voidps.wire import Buffer, MessageCodec, VoidMessage

logger = logging.getLogger("voidps")

LEAST_MODEL_BYTES = 4 << 20
"""A smaller model is fetched in no time."""
_MOST_MODELS_A_FILE = 4
"""Links that carry more between two checkpoints soon carry the model too."""
_MOST_SECONDS_A_FILE = 1.0
"""Training waits for each write, so a slow disk gets no more of them."""
_MOST_FILES = 5
"""A master that keeps dying has to write a checkpoint some time."""
_HEAD = struct.Struct("<QQ")


@dataclass(frozen=True)
class Logged(VoidMessage):
    before: Position
    entry: Entry
    after: Position


class Journal:
    def __init__(
        self, output: Path, types: Iterable[type[VoidMessage]], clock: Callable[[], float]
    ) -> None:
        self._folder = output / "checkpoints" / "journal"
        self._codec = MessageCodec([*types, Logged])
        self._clock = clock
        self._path: Path | None = None
        self._replayed_to: Position | None = None
        self._bytes_left, self._seconds_left = 0, 0.0

    def begin(self, copy: Copy) -> None:
        """A checkpoint of `copy` is being cut. Until that is safe, the file before it is needed."""
        if (nbytes := copy.shared.layout.nbytes) < LEAST_MODEL_BYTES:
            return
        path = self._start_file(copy.position, nbytes)
        with self._giving_up():
            self._folder.mkdir(parents=True, exist_ok=True)
            before = [each for each in self._files() if each < path][-1:]
            for each in set(self._files()) - set(before):
                each.unlink()

    def open_term(self, first: Logged, model_bytes: int) -> bool:
        """Whether the new term goes on from the journal's end, and so needs no checkpoint yet."""
        if first.before != self._replayed_to:
            self.discard()
        elif len(self._files()) < _MOST_FILES:
            self._start_file(first.after, model_bytes)
        return self._path is not None

    def write(self, records: Iterable[Logged]) -> None:
        for record in records:
            if self._path is None:
                return
            began, frames = self._clock(), self._codec.encode(record)
            sizes = [memoryview(frame).nbytes for frame in frames]
            self._bytes_left -= sum(sizes)
            if self._bytes_left < 0 or self._seconds_left < 0:
                self.discard()
                return
            with self._giving_up(), self._path.open("ab") as file:
                file.write(_HEAD.pack(len(frames), _checksum(frames)))
                file.writelines([struct.pack(f"<{len(sizes)}Q", *sizes), *frames])
            self._seconds_left -= self._clock() - began

    def discard(self) -> None:
        """Free the disk, and write no more until the next checkpoint."""
        self._path = None
        shutil.rmtree(self._folder, ignore_errors=True)

    def replay(self, copy: Copy, algorithm: Algorithm, budget: int) -> list[Entry]:
        """Fold all that follows `copy` into it. Gives the last entries that led to where it is."""
        history: deque[Entry] = deque()
        nbytes, after = 0, None
        for record in itertools.chain.from_iterable(map(self._read, self._files())):
            if record.before != after:
                if after == copy.position:
                    break
                history, nbytes = deque(), 0
            if record.before == copy.position:
                copy.fold(record.entry, algorithm)
            after = record.after
            history.append(record.entry)
            nbytes += entry_size(record.entry)
            while nbytes > budget:
                nbytes -= entry_size(history.popleft())
        if after != copy.position:
            return []
        self._replayed_to = after
        return list(history)

    def _start_file(self, position: Position, model_bytes: int) -> Path:
        self._bytes_left = _MOST_MODELS_A_FILE * model_bytes
        self._seconds_left = _MOST_SECONDS_A_FILE
        self._path = self._folder / f"{position.term:06d}-{position.index:012d}.log"
        return self._path

    def _files(self) -> list[Path]:
        return sorted(self._folder.glob("*.log"))

    def _read(self, path: Path) -> Iterator[Logged]:
        with contextlib.suppress(OSError, EOFError, ProtocolError), path.open("rb") as file:
            end = path.stat().st_size
            while True:
                count, checksum = _HEAD.unpack(_take(file, _HEAD.size, end))
                sizes = struct.iter_unpack("<Q", _take(file, 8 * count, end))
                frames = [_take(file, size, end) for (size,) in sizes]
                if _checksum(frames) != checksum:
                    return
                record = self._codec.decode(frames)
                assert isinstance(record, Logged)
                yield record

    @contextlib.contextmanager
    def _giving_up(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            logger.info("going on without a journal until the next checkpoint: %s", error)
            self.discard()


def _take(file: BinaryIO, size: int, end: int) -> bytearray:
    if file.tell() + size > end:
        raise EOFError
    return bytearray(file.read(size))


def _checksum(frames: Iterable[Buffer]) -> int:
    checksum = xxhash.xxh3_64()
    for frame in frames:
        checksum.update(frame)
    return checksum.intdigest()
