"""A saved model: one uncompressed zip file of JSON and `.npy` arrays. Nothing in it is a pickle.

Tables are written and read a block at a time, since no node of a job holds a whole one. The zip's
checksums find damage, and whatever the kernels trust is checked here.
"""

import contextlib
import json
import os
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from voidps import ConfigurationError
from voidps.word2vec import tree
from voidps.word2vec.arrays import Floats
from voidps.word2vec.files.opening import read_errors, reason, replacing
from voidps.word2vec.keywords import Keywords
from voidps.word2vec.words import WordList

FORMAT, VERSION = "voidps word2vec", 1
BLOCK_VALUES = 1 << 20

Place = Path | IO[bytes]


@dataclass(frozen=True)
class Description:
    """All of a model but its words and tables."""

    keywords: Keywords
    corpus_count: int = 0
    corpus_total_words: int = 0
    train_count: int = 0
    training_loss: float = 0.0


class ModelWriter:
    """From `writing_model`."""

    def __init__(self, archive: zipfile.ZipFile, shape: tuple[int, int]) -> None:
        self._archive, self._shape = archive, shape

    @contextlib.contextmanager
    def table(self, name: str) -> Iterator[IO[bytes]]:
        """A file for `write_rows`, which must get all of them."""
        with _new_member(self._archive, f"{name}.npy") as file:
            header = {"descr": "<f4", "fortran_order": False, "shape": self._shape}
            npy.write_array_header_1_0(file, header)
            yield file


def write_rows(file: IO[bytes], rows: Floats) -> None:
    if not np.isfinite(rows).all():
        raise ConfigurationError("the model was not saved: some of its values are not finite")
    file.write(rows.astype("<f4", copy=False).tobytes())


def block_rows(dimensions: int) -> int:
    return max(BLOCK_VALUES // dimensions, 1)


def row_blocks(rows: int, dimensions: int) -> Iterator[slice]:
    step = block_rows(dimensions)
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


@contextlib.contextmanager
def writing_model(place: Place, about: Description, words: WordList) -> Iterator[ModelWriter]:
    """An earlier file is replaced only by a complete one."""
    header = {"format": FORMAT, "version": VERSION, "joints": words.joints, **vars(about)}
    header["keywords"] = about.keywords.model_dump()
    with contextlib.ExitStack() as stack:
        target = stack.enter_context(replacing(place)) if isinstance(place, Path) else place
        archive = stack.enter_context(zipfile.ZipFile(target, "w"))
        for name, value in {"model.json": header, "words.json": words.words}.items():
            with _new_member(archive, name) as file:
                file.write(json.dumps(value).encode())
        for name, array in {"counts.npy": words.counts, "tree.npy": words.links}.items():
            if array is not None:
                with _new_member(archive, name) as file:
                    npy.write_array(file, array, allow_pickle=False)
        yield ModelWriter(archive, (len(words), about.keywords.vector_size))


def _new_member(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    """It has no date, so equal models give equal files."""
    return archive.open(zipfile.ZipInfo(name), "w", force_zip64=True)


class ModelReader:
    """A context manager. It reads the same file throughout, even if that is replaced meanwhile."""

    def __init__(self, place: Place) -> None:
        self._name = place if isinstance(place, Path) else getattr(place, "name", "the file")
        with self._explaining(), contextlib.ExitStack() as stack:
            file = stack.enter_context(place.open("rb")) if isinstance(place, Path) else place
            self._check_kind(file)
            self._archive = stack.enter_context(zipfile.ZipFile(file))
            header = self._header()
            self._joints = int(header["joints"])
            self.about = Description(
                Keywords.checked(header["keywords"]),
                int(header["corpus_count"]),
                int(header["corpus_total_words"]),
                int(header["train_count"]),
                float(header["training_loss"]),
            )
            self._open_files = stack.pop_all()

    @property
    def identity(self) -> list[int]:
        return [member.CRC for member in self._archive.infolist()]

    @property
    def has_tables(self) -> bool:
        return "syn0.npy" in self._archive.namelist()

    @property
    def total_count(self) -> int:
        with self._explaining():
            return int(self._array("counts", "i8").sum())

    def words(self) -> WordList:
        with self._explaining():
            words, counts = (
                json.loads(self._archive.read("words.json")),
                self._array("counts", "i8"),
            )
            links = self._array("tree", "i4") if self.about.keywords.hs and words else None
            listed = WordList(words, counts, links, self._joints)
            if not isinstance(words, list) or not set(map(type, words)) <= {str, int}:
                raise ValueError("its words are not a list of strings and integers")
            if counts.shape != (len(listed.row_of),) or len(words) != len(counts):
                raise ValueError("its words are repeated, or not as many as their counts")
            if words and (counts.min() < 0 or counts.max() < 1):
                raise ValueError("its counts are negative, or all 0")
            if links is not None and not tree.is_tree(links, len(words), self._joints):
                raise ValueError("the tree of its hierarchical softmax is no tree")
        return listed

    def blocks(self, name: str, rows: int) -> Iterator[tuple[slice, Floats]]:
        """All of a table. Damage may show only at its end."""
        dimensions = self.about.keywords.vector_size
        with self._explaining(), self._archive.open(f"{name}.npy") as file:
            form = npy.read_magic(file), *npy.read_array_header_1_0(file)
            if form != ((1, 0), (rows, dimensions), False, np.dtype("<f4")):
                raise ValueError(f"{name} is not {rows} by {dimensions} values of float32")
            for block in row_blocks(rows, dimensions):
                count = block.stop - block.start
                values = np.frombuffer(file.read(4 * count * dimensions), "<f4")
                if not np.isfinite(values).all():
                    raise ValueError(f"{name} has a value that is not finite")
                yield block, values.reshape(count, dimensions)

    def table(self, name: str, rows: int) -> Floats:
        whole = np.empty((rows, self.about.keywords.vector_size), np.float32)
        for block, values in self.blocks(name, rows):
            whole[block] = values
        return whole

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._open_files.close()

    def _check_kind(self, file: IO[bytes]) -> None:
        start = file.read(2)
        file.seek(-len(start), os.SEEK_CUR)
        if not start:
            raise ValueError("it is empty")
        if start.startswith(b"\x80"):
            raise OtherFileError(
                f"{self._name} is a pickle, such as gensim saves, and voidps opens none: "
                "see docs/gensim.md for how to bring a model over. What `wv.save` wrote is for "
                "gensim's `KeyedVectors.load`"
            )
        if start != b"PK":
            raise OtherFileError(
                f"{self._name} is not a saved word2vec model. A file of vectors is for --init, "
                "or for gensim's `KeyedVectors.load_word2vec_format`"
            )

    def _header(self) -> dict[str, Any]:
        has_header = "model.json" in self._archive.namelist()
        header = json.loads(self._archive.read("model.json")) if has_header else None
        if not isinstance(header, dict) or header.get("format") != FORMAT:
            raise OtherFileError(f"{self._name} is not a saved word2vec model")
        if header["version"] != VERSION:
            raise OtherFileError(
                f"{self._name} has version {header['version']!r} of the format, and this voidps "
                f"reads version {VERSION}: upgrade it"
            )
        return header

    def _array(self, name: str, dtype: str) -> NDArray[Any]:
        with self._archive.open(f"{name}.npy") as file:
            return npy.read_array(file, allow_pickle=False).astype(dtype, casting="equiv")

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OtherFileError:
            raise
        except FileNotFoundError:
            raise MissingModelError(f"there is no saved model at {self._name}") from None
        except read_errors() as error:
            raise ConfigurationError(f"{self._name} cannot be read: {reason(error)}") from None
        except MemoryError:
            raise
        except Exception as error:  # zipfile, json and NumPy's header each fail in many ways
            raise ConfigurationError(f"the model {self._name} is damaged: {error}") from None


class MissingModelError(ConfigurationError, FileNotFoundError):
    """Scripts catch the second, to train a model only if none is saved."""


class OtherFileError(ConfigurationError):
    """It is not damaged, but something else."""
