"""The word2vec text and binary formats, a block of records at a time. `.bin` is the binary one.

Words stay bytes, so one that the original tool cut in mid-character does no harm. In the text
format a line ends with the values, and all before them is the word, which may hold spaces.
"""

import codecs
import contextlib
import itertools
import os
import re
import tempfile
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, Self

import numpy as np

from voidps import ConfigurationError
from voidps.word2vec.arrays import Floats
from voidps.word2vec.files.opening import format_suffix, open_file, read_errors, reason, replacing
from voidps.word2vec.options import setting

_LONGEST_WORD = 1 << 20
_READ_BYTES = 1 << 20
_TEXT_NUMBERS = re.compile(rb"-?\d[-+.e\d ]+")
_NUMBER = re.compile(rb"[-+]?(\d+[.,]?\d*|\.\d+)(e[-+]?\d+)?|[-+]?(nan|inf)", re.IGNORECASE)
_CONTROL_BLANKS = re.compile(rb"[\v\f\r]*")

WordVector = tuple[bytes, Floats]


class VectorWriter:
    """A context manager. An earlier file is replaced only by a complete one."""

    def __init__(self, path: Path, count: int, dimensions: int) -> None:
        self._is_binary = format_suffix(path) == ".bin"
        self._numbers = b" %.9g" * dimensions + b"\n"  # nine digits give a float32 back exactly
        with contextlib.ExitStack() as stack:
            self._file = stack.enter_context(open_file(stack.enter_context(replacing(path)), "wb"))
            self._file.write(b"%d %d\n" % (count, dimensions))
            self._stack = stack.pop_all()

    def write(self, words: Sequence[bytes], vectors: Floats) -> None:
        if self._is_binary:
            rests = [b" %b\n" % row.tobytes() for row in vectors.astype("<f4", copy=False)]
        else:
            rests = [self._numbers % tuple(row.tolist()) for row in vectors]
        self._file.write(b"".join(word + rest for word, rest in zip(words, rests, strict=True)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: Any) -> None:
        self._stack.__exit__(*failure)


def check_writable(path: Path, what: str = "the vectors") -> None:
    try:
        if path.exists() and not path.is_file():
            raise OSError("it is a folder" if path.is_dir() else "it is not a regular file")
        if path.exists() and not os.access(path, os.W_OK):
            raise OSError("it is read-only")
        with tempfile.NamedTemporaryFile(dir=path.resolve().parent, suffix=path.suffix) as probe:
            open_file(Path(probe.name), "wb").close()
    except read_errors() as error:
        raise ConfigurationError(f"cannot write {what} to {path}: {reason(error)}") from None


def read_vectors(path: Path, dimensions: int) -> Generator[WordVector, None, None]:
    """Each word with its vector. The header is optional. An error names the record."""
    number = 0
    try:
        with open_file(path, "rb") as file:
            start = file.readline(_LONGEST_WORD).removeprefix(codecs.BOM_UTF8)
            while start.isspace():
                start = file.readline(_LONGEST_WORD)
            promised = _promised_count(start, path, dimensions)
            read = _binary_records if format_suffix(path) == ".bin" else _text_records
            for word, vector in read(start if promised is None else b"", file, dimensions):
                if not np.isfinite(vector).all():
                    raise ValueError(f"{_shown(word)} has a value that is not finite")
                number += 1
                yield word, vector
    except ConfigurationError:
        raise
    except ValueError as error:
        raise ConfigurationError(f"{path}, record {number + 1}: {error}") from None
    except read_errors() as error:
        raise ConfigurationError(f"{path} cannot be read: {reason(error)}") from None
    if promised not in (None, number):
        raise ConfigurationError(f"{path} ends after record {number}; its header says {promised}")
    if not number:
        raise ConfigurationError(f"{path} holds no vectors")


def _promised_count(line: bytes, path: Path, dimensions: int) -> int | None:
    """The count in the header, or None if `line` is no header."""
    fields = line.split()
    if len(fields) != 2 or not all(field.isdigit() for field in fields):
        return None
    if int(fields[1]) != dimensions:
        raise ConfigurationError(
            f"{path} has vectors of {int(fields[1])} values, "
            f"and {setting('dimensions')} is {dimensions}"
        )
    return int(fields[0])


def _text_records(start: bytes, file: IO[bytes], dimensions: int) -> Iterator[WordVector]:
    first = start if start.endswith(b"\n") or not start else start + file.readline()
    for line in itertools.chain([first], file):
        if not line or line.isspace():
            continue
        word, numbers = _split(line, dimensions)
        try:
            with np.errstate(over="ignore"):
                vector = np.array(numbers, np.float32)
        except ValueError:
            raise ValueError(f"{_shown(word)} has a value that is not a number") from None
        yield word, vector


def _split(line: bytes, dimensions: int) -> tuple[bytes, list[bytes]]:
    fields = line.rsplit(None, dimensions)
    if len(fields) > dimensions and not _holds_values(fields[0], fields[1:]):
        word = fields[0] + next(_CONTROL_BLANKS.finditer(line, len(fields[0])))[0]
        return word.lstrip(b" \t"), fields[1:]
    if len(fields) == dimensions and line[:1].isspace() and _NUMBER.fullmatch(fields[0]):
        return line[: line.index(fields[0]) - 1], fields  # the word is blank, or empty
    if re.search(rb"\d *\r[^\r\n]+\d *\r", line):
        raise ValueError("its lines end in carriage returns alone: save it with newlines")
    word, *values = line.split()
    raise ValueError(
        f"{_shown(word)} has {len(values)} values, and {setting('dimensions')} is "
        f"{dimensions} (a file in the binary format must be named .bin)"
    )


def _holds_values(word: bytes, values: list[bytes]) -> bool:
    """`windows 7` is a word among fractions, but `windows 0.7` is a word and a value too many."""
    if not (later := word.split()[1:]):
        return False
    if _NUMBER.fullmatch(later[-1]):
        return len(later) >= len(values) or not later[-1].isdigit() or _is_integer(values[0])
    return sum(bool(_NUMBER.fullmatch(part)) for part in later) >= len(values)  # two records


def _is_integer(number: bytes) -> bool:
    return number.lstrip(b"-").isdigit()


def _binary_records(held: bytes, file: IO[bytes], dimensions: int) -> Iterator[WordVector]:
    at, size = 0, 4 * dimensions
    while True:
        space = held.find(b" ", at)
        if space >= 0 and space + size < len(held):
            word = held[at:space].lstrip(b"\r\n")
            if _is_noise(word):
                raise ValueError(
                    f"{_shown(word)} is no word: is this the binary format, of {dimensions} "
                    "dimensions?"
                )
            if size >= 12 and _TEXT_NUMBERS.fullmatch(held, space + 1, space + 1 + 12):
                raise ValueError("its values are text, but the name .bin means the binary format")
            yield word, np.frombuffer(held, "<f4", dimensions, space + 1).copy()
            at = space + 1 + size
        elif len(held) - at < _LONGEST_WORD + size and (more := file.read(_READ_BYTES)):
            held, at = held[at:] + more, 0
        elif rest := held[at:].strip():
            raise ValueError(f"{_shown(rest.partition(b' ')[0])} has no whole vector")
        else:
            return


def _is_noise(word: bytes) -> bool:
    """A word may hold a control character, or end in mid-character. Stray values do both."""
    return min(word, default=ord(" ")) < ord(" ") and "\ufffd" in word.decode(errors="replace")


def _shown(word: bytes) -> str:
    return repr(word[:40].decode(errors="replace"))
