"""Writing the status and the reports to the output folder, where a full disk fails nothing."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from voidps.config import VoidConfiguration
from voidps.node.metrics import history
from voidps.node.metrics.history import Json
from voidps.node.metrics.tensorboard_files import append_events
from voidps.node.peers import Peer
from voidps.node.protocol import StepFigures
from voidps.node.status import as_json_data
from voidps.node.storage import output

logger = logging.getLogger("voidps")

MAX_UNWRITTEN = 100_000
_LONGEST_PAUSE = 64


class _Backlog:
    """Reports wait here while writing fails. It is tried ever less often, as thinning is costly."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.unwritten: deque[Json] = deque(maxlen=MAX_UNWRITTEN)
        self.problem: str | None = None
        self._pause = self._turns_to_skip = 0

    def flush(self, write: Callable[[list[Json]], None], is_last: bool) -> None:
        if self._turns_to_skip and not is_last:
            self._turns_to_skip -= 1
            return
        reports = [self.unwritten.popleft() for _ in range(len(self.unwritten))]
        try:
            write(reports)
            self.problem, self._pause, self._turns_to_skip = None, 0, 0
        except OSError as error:
            self.problem = error.strerror
            self.unwritten.extendleft(reversed(reports))
            if not self._pause:
                logger.warning("cannot write %s for now: %s", self.path, error.strerror)
            self._pause = self._turns_to_skip = min(2 * self._pause or 1, _LONGEST_PAUSE)


class Recorder:
    """`add` only takes note. The other methods block, and may run on another thread."""

    def __init__(self, config: VoidConfiguration) -> None:
        self._lines: _Backlog | None = None
        self._events: _Backlog | None = None
        if config.output is not None:
            self._lines = _Backlog(config.output / output.METRICS)
            if config.tensorboard:
                self._events = _Backlog(config.output / output.TENSORBOARD)
        self._began = time.time()
        self._writing = threading.Lock()

    def add(self, node: Peer, reports: Iterable[StepFigures]) -> None:
        head = {"time": round(time.time(), 3), "role": node.role.value, "rank": node.rank}
        described = [head | {"step": each.step, "figures": each.figures} for each in reports]
        for destination in filter(None, (self._lines, self._events)):
            destination.unwritten.extend(described)

    @property
    def problems(self) -> dict[Path, str | None]:
        """Why each file could not be written when that was last tried."""
        return {each.path: each.problem for each in (self._lines, self._events) if each}

    def write(self, status: Json, is_last: bool) -> None:
        def append_line(path: Path, reports: list[Json]) -> None:
            stamped = {"time": None} | status | {"time": round(time.time(), 3)}
            history.append_line(path, stamped, as_json_data(reports))

        with self._writing:
            if self._lines:
                self._lines.flush(partial(append_line, self._lines.path), is_last)
            if self._events and self._events.unwritten:
                self._events.flush(partial(append_events, self._events.path, self._began), is_last)

    def write_after_end(self, run: str) -> None:
        """Add reports after the master's last line. The run's files must be on this machine."""
        status = self._lines and self._lines.unwritten and history.last_status(self._lines.path)
        if status and status.get("run") == run:
            self.write(status, is_last=True)
