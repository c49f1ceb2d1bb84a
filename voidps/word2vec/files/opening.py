"""Opening files that may be compressed."""

import contextlib
import lzma
import os
import secrets
import shutil
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, cast

COMPRESSED = (".gz", ".bz2", ".xz", ".zst")
_ZSTD_MODULES = ("compression.zstd", "backports.zstd", "zstandard")  # smart_open loads one of them


def read_errors() -> tuple[type[Exception], ...]:
    """What a file from `open_file` raises when it is missing or damaged."""
    zstd = [sys.modules[name].ZstdError for name in _ZSTD_MODULES if name in sys.modules]
    return (OSError, EOFError, zlib.error, lzma.LZMAError, *zstd)


def open_file(path: Path, mode: str, **options: Any) -> IO[Any]:
    if path.suffix.lower() not in COMPRESSED:
        return path.open(mode, **options)
    import smart_open  # it loads its HTTP and cloud clients, which takes 0.4 s

    try:
        return cast(IO[Any], smart_open.open(path.absolute(), mode, **options))
    except ImportError:
        raise OSError("that compression needs an extra: pip install 'smart_open[zst]'") from None


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a name to write to. When the block ends well, that file takes the place of `path`."""
    target = path.resolve()
    if target.exists() and not target.is_file():
        raise OSError("it is a folder" if target.is_dir() else "it is not a regular file")
    partial = target.with_name(f".partial-{secrets.token_hex(4)}-{path.name[-50:]}")
    try:
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, partial)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def format_suffix(path: Path) -> str:
    """The suffix that says what is inside: `.bin` for both a.bin and a.bin.gz."""
    inner = path.with_suffix("") if path.suffix.lower() in COMPRESSED else path
    return inner.suffix.lower()


def reason(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)
