"""A corpus as a stream of UTF-8 blocks. It is never held whole."""

import os
import re
from collections.abc import Collection, Generator, Iterable, Iterator
from contextlib import closing
from pathlib import Path

from voidps import ConfigurationError
from voidps.word2vec.files.opening import format_suffix, open_file, read_errors, reason
from voidps.word2vec.options import setting

LONGEST_UNCUT_LINE = 1 << 20  # bytes; a longer one may be cut between two tokens

_ARCHIVES = (".zip", ".tar", ".tgz", ".7z", ".rar")
_GIVE_ENCODING = f"give its {setting('encoding')}"
_READ_CHARS = 1 << 18
# The tokeniser knows only ASCII's blanks. These are Unicode's others, and the byte order mark.
_OTHER_BLANKS = re.compile("[\x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff]")
_BLANK = re.compile(rb"[\x00- ]")


class Corpus:
    """A file, or the files under a folder in order of name, without hidden and `skipped` ones."""

    def __init__(
        self,
        path: Path,
        encoding: str,
        skipped: Collection[Path] = (),
        remedy: str = _GIVE_ENCODING,
    ) -> None:
        """`remedy` tells the user what to do about text in another encoding."""
        self.path = path
        self._encoding, self._remedy = encoding, remedy
        try:
            if path.is_dir():
                self._files = sorted(_walk(path, {each.resolve() for each in skipped}))
            else:
                self._files = [path]
            self.stored_bytes = sum(file.stat().st_size for file in self._files)
        except OSError as error:
            cause = f"{error.filename} cannot be read: {error.strerror}"
            raise ConfigurationError(f"the corpus {cause}") from None
        if not path.is_dir() and not path.is_file():
            raise ConfigurationError(
                f"the corpus {path} is read once for every epoch, so it cannot be a pipe or device"
            )

    def check(self) -> None:
        """Raise unless the corpus begins with readable text."""
        with closing(self._pieces()) as pieces:
            if not any(piece.strip() for piece in pieces):
                raise ConfigurationError(f"the corpus {self.path} is empty")

    def blocks(self, ends: Iterable[int]) -> Iterator[bytes]:
        """A block for each of the rising offsets `ends`, up to the first line end from there on.

        It stops with the text. A block is empty if the one before it has run past its end too.
        """
        text, start = bytearray(), 0
        with closing(self._pieces()) as pieces:
            for end in ends:
                wanted = end - start
                while (cut := self._cut(text, wanted)) is None:
                    if (piece := next(pieces, None)) is None:
                        yield bytes(text)
                        return
                    text += piece
                yield bytes(memoryview(text)[:cut])
                del text[:cut]
                start += cut

    def _cut(self, text: bytearray, wanted: int) -> int | None:
        """Where a block of at least `wanted` bytes ends, or None if that takes more text."""
        if wanted <= 0:
            return 0
        limit = wanted + LONGEST_UNCUT_LINE
        if (line_end := text.find(b"\n", wanted - 1, limit)) >= 0:
            return line_end + 1
        if len(text) < limit:
            return None
        if blank := _BLANK.search(text, wanted - 1, limit):
            return blank.end()
        raise ConfigurationError(
            f"the corpus {self.path} runs for over {LONGEST_UNCUT_LINE:,} bytes without a blank: "
            "its tokens must be separated by whitespace"
        )

    def _pieces(self) -> Generator[bytes, None, None]:
        for path in self._files:
            if format_suffix(path) in _ARCHIVES:
                raise ConfigurationError(f"{path} is an archive: unpack it, and give the folder")
            try:
                with open_file(path, "r", encoding=self._encoding, newline=None) as file:
                    while text := file.read(_READ_CHARS):
                        if "\0" in text:
                            raise UnicodeError("it holds NUL characters")
                        yield (text if text.isascii() else _OTHER_BLANKS.sub(" ", text)).encode()
            except UnicodeError as error:
                cause = getattr(error, "reason", error)
                raise ConfigurationError(
                    f"{path} is not {self._encoding} text ({cause}): {self._remedy}"
                ) from None
            except read_errors() as error:
                raise ConfigurationError(f"{path} cannot be read: {reason(error)}") from None
            yield b"\n"


def _walk(folder: Path, skipped: set[Path]) -> Iterator[Path]:
    skipped.add(folder.resolve())  # so that links in a circle end
    for name in sorted(os.listdir(folder)):
        path = folder / name
        if name.startswith(".") or path.resolve() in skipped:
            continue
        if path.is_dir():
            yield from _walk(path, skipped)
        elif path.is_file() or not path.exists():  # a broken link is reported, a pipe is not read
            yield path
