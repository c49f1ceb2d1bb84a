"""Live progress on a terminal, and plain lines anywhere else."""

import collections
import sys
import time
from collections.abc import Callable
from typing import Self

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from voidps.cli import text, views
from voidps.launch.nodes import NodeName
from voidps.node import JobStatus

_PLAIN_SECONDS = 5.0
_LINES_AROUND_ROWS = 6


class TimeLeft:
    """An estimate from recent progress, so that a resumed run is not taken for a fast one."""

    def __init__(self) -> None:
        self._samples: collections.deque[tuple[float, float]] = collections.deque(maxlen=120)

    def estimate(self, now: float, progress: float) -> float | None:
        self._samples.append((now, progress))
        then, before = self._samples[0]
        return (1 - progress) * (now - then) / (progress - before) if progress > before else None


class JobDisplay:
    """Nodes' output goes to standard output, and progress to standard error."""

    def __init__(
        self,
        console: Console | None = None,
        *,
        detailed: bool = False,
        all_nodes: bool = False,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._console = console or Console(stderr=True)
        self._detailed = detailed
        self._all_nodes = all_nodes
        self._clock = clock
        self._time_left = TimeLeft()
        self._next_line = clock()
        self._live: Live | None = None
        if self._console.is_interactive:
            self._live = Live(console=self._console, auto_refresh=False, redirect_stdout=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._live is not None:
            # The last figures are a moment old, and would contradict the closing words.
            self._live.transient = not self._detailed
            self._live.stop()

    def output(self, node: NodeName, line: str) -> None:
        line = text.prefixed(node, line)
        if self._live is not None and sys.stdout.isatty():
            self._console.print(Text(line), soft_wrap=True)
        else:
            text.print_output(line)

    def notice(self, message: str) -> None:
        line = f"[voidps] {text.printable(message)}"
        self._console.print(Text(line, style="bold"), soft_wrap=True)

    def status(self, status: JobStatus) -> None:
        now = self._clock()
        progress = views.progress(status)
        done = ""
        if progress is not None:
            left = self._time_left.estimate(now, progress)
            done = f"{progress:.0%}" + ("" if left is None else f", {text.duration(left)} left")
        if self._live is not None:
            self._live.update(self._picture(status, progress, done))
            self._live.start()
            self._live.refresh()
        elif now >= self._next_line and status.workers:
            self._next_line = now + _PLAIN_SECONDS
            self.notice(", ".join(filter(None, [views.one_line(status), done])))

    def _picture(self, status: JobStatus, progress: float | None, done: str) -> RenderableType:
        heading = Table.grid(padding=(0, 2))
        bar = None if progress is None else ProgressBar(1, progress, width=30)
        heading.add_row(Text(views.headline(status), style="bold"), bar, Text(done))
        room = self._console.height - _LINES_AROUND_ROWS
        nodes = views.nodes(status, detailed=self._detailed, all_nodes=self._all_nodes, room=room)
        return Group(heading, nodes)
