"""Figures and strangers' text, made fit for a terminal."""

import io
import os
import re
import sys
from collections.abc import Mapping
from typing import Any

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def printable(value: object) -> str:
    """One line that can neither move the cursor nor change the terminal: controls are spelt out."""
    text = str(value).expandtabs()
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def prefixed(node: object, line: str) -> str:
    """A line of a node's output behind its name, without its colours."""
    return f"[{node}] {printable(_COLOUR.sub('', line))}"


def print_output(line: str) -> None:
    """A reader that goes away, as `head` does, costs the output and not the job."""
    try:
        print(line, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


class _LossyOutput(io.FileIO):
    def write(self, data: Any, /) -> int:
        from voidps.node.storage.room import disk_fault

        try:
            return super().write(data)
        except OSError as error:
            if not disk_fault(error):
                raise
            return len(data)


def outlast_full_disk() -> None:
    """Output that is redirected to a full disk is dropped, instead of ending the job."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is not None and stream is getattr(sys, f"__{name}__") and not stream.isatty():
            stream.flush()
            lossy = io.BufferedWriter(_LossyOutput(stream.fileno(), "w", closefd=False))
            text = io.TextIOWrapper(lossy, stream.encoding, stream.errors, line_buffering=True)
            setattr(sys, name, text)


def print_error(message: str) -> None:
    lines = [printable(line) for line in message.split("\n")]
    print("error: " + "\n       ".join(lines), file=sys.stderr)


def size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


def number(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return "" if value is None else printable(value)
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def figures(reported: Mapping[str, Any]) -> str:
    return " ".join(f"{printable(name)}={number(value)}" for name, value in reported.items())
