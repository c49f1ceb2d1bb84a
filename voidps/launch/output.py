"""A node's output: kept in its log, passed on line by line, and read for why the node ended."""

import codecs
import collections
import contextlib
import dataclasses
import json
import time
from collections.abc import Callable
from pathlib import Path

from voidps.launch.endings import BAD_USAGE, Exit
from voidps.launcher_reports import REPORT_MARK
from voidps.node import json_form
from voidps.node.storage.output import append_whole

_LONGEST_LINE = 1 << 16
_MOST_UNLOGGED_BYTES = 1 << 20
_BAR_SECONDS = 5.0
_TRACEBACK = "Traceback (most recent call last):"


class NodeOutput:
    def __init__(
        self,
        log: Path | None,
        on_line: Callable[[str], None],
        on_listening: Callable[[str], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._clock = clock
        self._bar_shown = clock()
        self._log = log
        self._unlogged = bytearray()
        self._on_line = on_line
        self._on_listening = on_listening
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="backslashreplace")
        self._unfinished = ""
        self._tail: collections.deque[str] = collections.deque(maxlen=200)
        self._ending: Exit | None = None
        self._died_misconfigured = False

    def feed(self, data: bytes) -> None:
        *lines, self._unfinished = (self._unfinished + self._decoder.decode(data)).split("\n")
        if len(self._unfinished) > _LONGEST_LINE and REPORT_MARK not in self._unfinished:
            lines.append(self._unfinished)
            self._unfinished = ""
        self._take(lines)
        # A progress bar redraws itself after a carriage return, and may end no line for hours.
        _, redrawn, bar = self._unfinished.rstrip("\r").rpartition("\r")
        if redrawn and REPORT_MARK not in bar and self._clock() >= self._bar_shown + _BAR_SECONDS:
            self._bar_shown = self._clock()
            self._on_line(bar)

    def close(self, code: int) -> Exit:
        if rest := self._unfinished + self._decoder.decode(b"", final=True):
            self._take([rest])
        self._write_log([])
        if self._ending:
            return dataclasses.replace(self._ending, code=code)
        traceback = self._last_traceback() if code > 0 else []
        # For display only: the exception is the first line that is not indented under the heading.
        raised = next((line for line in traceback[1:] if not line.startswith(" ")), "")
        misconfigured = code == BAD_USAGE or (code > 0 and self._died_misconfigured)
        return Exit(code, raised, misconfigured=misconfigured, traceback="\n".join(traceback))

    def _take(self, lines: list[str]) -> None:
        kept = []
        for line in lines:
            text, mark, report = line.partition(REPORT_MARK)
            if text or not mark:
                kept.append(text)
            if mark:
                self._hear(report)
        self._write_log(kept)
        for text in kept:
            # Of a progress bar that redraws itself, a terminal would show only the last state.
            shown = text.rstrip("\r").rpartition("\r")[2]
            self._tail.append(shown)
            self._on_line(shown)

    def _write_log(self, lines: list[str]) -> None:
        """On a full disk, the latest lines wait for room."""
        if self._log is None:
            return
        self._unlogged += "".join(f"{line}\n" for line in lines).encode()
        try:
            if self._unlogged:
                self._log.parent.mkdir(parents=True, exist_ok=True)
                append_whole(self._log, bytes(self._unlogged))
                self._unlogged.clear()
        except OSError:
            del self._unlogged[:-_MOST_UNLOGGED_BYTES]

    def _hear(self, report: str) -> None:
        with contextlib.suppress(ValueError):
            match json.loads(report):
                case {"listening": str(address)}:
                    self._on_listening(address)
                case {"ending": dict(ending)}:
                    self._ending = json_form(Exit).validate_python(ending)
                case {"misconfigured": True}:
                    self._died_misconfigured = True

    def _last_traceback(self) -> list[str]:
        tail = list(self._tail)
        starts = [index for index, line in enumerate(tail) if line.endswith(_TRACEBACK)]
        if not starts:
            return []
        # torch.distributed and exception groups put a prefix before every line.
        margin = len(tail[starts[-1]]) - len(_TRACEBACK)
        return [line[margin:] for line in tail[starts[-1] :]]
