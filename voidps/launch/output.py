"""A node's output: kept in its log, passed on line by line, and read for why the node ended."""

import codecs
import collections
import contextlib
import json
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from voidps.launch.nodes import BAD_USAGE, USAGE_ERRORS, Exit

# Starts a line that is meant for the launcher. Output is the one channel that every backend has.
_REPORT_MARK = "\x1evoidps "

_LONGEST_LINE = 1 << 16
_BAR_SECONDS = 5.0
_TRACEBACK = "Traceback (most recent call last):"
_NOT_RETRIED = re.compile(
    rf"[\s|]*voidps\.errors\.({'|'.join(e.__name__ for e in USAGE_ERRORS)})\b"
)


def listening_report(address: str) -> str:
    return f"{_REPORT_MARK}{json.dumps({'listening': address})}\n"


def ending_report(ending: Exit) -> str:
    fields = {key: value for key, value in vars(ending).items() if key != "code"}
    return f"{_REPORT_MARK}{json.dumps({'ending': fields})}\n"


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
        self._on_line = on_line
        self._on_listening = on_listening
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="backslashreplace")
        self._unfinished = ""
        self._tail: collections.deque[str] = collections.deque(maxlen=200)
        self._ending: dict[str, Any] = {}

    def feed(self, data: bytes) -> None:
        *lines, self._unfinished = (self._unfinished + self._decoder.decode(data)).split("\n")
        if len(self._unfinished) > _LONGEST_LINE and _REPORT_MARK not in self._unfinished:
            lines.append(self._unfinished)
            self._unfinished = ""
        self._take(lines)
        # A progress bar redraws itself after a carriage return, and may end no line for hours.
        _, redrawn, bar = self._unfinished.rstrip("\r").rpartition("\r")
        if redrawn and _REPORT_MARK not in bar and self._clock() >= self._bar_shown + _BAR_SECONDS:
            self._bar_shown = self._clock()
            self._on_line(bar)

    def close(self, code: int) -> Exit:
        if rest := self._unfinished + self._decoder.decode(b"", final=True):
            self._take([rest])
        if self._ending:
            return Exit(code, **self._ending)
        traceback = self._last_traceback() if code > 0 else []
        # The exception is the first line that is not indented under the heading.
        raised = next((line for line in traceback[1:] if not line.startswith(" ")), "")
        misconfigured = code == BAD_USAGE or any(map(_NOT_RETRIED.match, traceback))
        return Exit(code, raised, misconfigured=misconfigured, traceback="\n".join(traceback))

    def _take(self, lines: list[str]) -> None:
        kept = []
        for line in lines:
            text, mark, report = line.partition(_REPORT_MARK)
            if text or not mark:
                kept.append(text)
            if mark:
                self._hear(report)
        if self._log is not None and kept:
            # A full disk costs the log, not the job.
            with contextlib.suppress(OSError), self._log.open("a", encoding="utf-8") as log:
                log.write("\n".join(kept) + "\n")
        for text in kept:
            # Of a progress bar that redraws itself, a terminal would show only the last state.
            shown = text.rstrip("\r").rpartition("\r")[2]
            self._tail.append(shown)
            self._on_line(shown)

    def _hear(self, report: str) -> None:
        with contextlib.suppress(ValueError):
            match json.loads(report):
                case {"listening": str(address)}:
                    self._on_listening(address)
                case {"ending": dict(ending)}:
                    self._ending = ending

    def _last_traceback(self) -> list[str]:
        tail = list(self._tail)
        starts = [index for index, line in enumerate(tail) if line.endswith(_TRACEBACK)]
        if not starts:
            return []
        # torch.distributed and exception groups put a prefix before every line.
        margin = len(tail[starts[-1]]) - len(_TRACEBACK)
        return [line[margin:] for line in tail[starts[-1] :]]
