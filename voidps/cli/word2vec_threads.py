"""`voidps word2vec` in its own process, with progress as a job shows it."""

import signal
import sys
import time
from collections.abc import Callable
from typing import Self

import typer
from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from voidps.cli import text
from voidps.word2vec.local.command import train_file
from voidps.word2vec.options import Word2VecOptions
from voidps.word2vec.text.schedule import Trained

_INTERRUPTED = 130
_LIVE_SECONDS, _PLAIN_SECONDS = 0.5, 5.0


def train_here(options: Word2VecOptions, cbow: bool, threads: int) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    text.outlast_full_disk()
    try:
        with Progress(Console(stderr=True)) as progress:
            train_file(options, cbow=cbow, threads=threads, say=_say, report=progress.add)
    except KeyboardInterrupt:
        print("Interrupted. No vectors were written.", file=sys.stderr)
        raise typer.Exit(_INTERRUPTED) from None


def _say(line: str) -> None:
    text.print_output(text.printable(line))


class Progress:
    """A bar on a terminal, and plain lines anywhere else."""

    def __init__(self, console: Console, clock: Callable[[], float] = time.monotonic) -> None:
        self._console, self._clock = console, clock
        self._live = Live(console=console, auto_refresh=False, transient=True)
        self._is_live = console.is_interactive
        self._recent = Trained()
        self._since: float | None = None
        self._progress = 0.0

    def add(self, trained: Trained) -> None:
        now = self._clock()
        if self._since is None:  # counting and compiling say nothing of the time that is left
            self._since, self._progress = now, trained.progress
            return
        self._recent += trained
        if now - self._since >= (_LIVE_SECONDS if self._is_live else _PLAIN_SECONDS):
            self._show(self._recent, now - self._since)
            self._recent, self._since, self._progress = Trained(), now, trained.progress

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def _show(self, recent: Trained, seconds: float) -> None:
        left = seconds * (1 - recent.progress) / (recent.progress - self._progress)
        figures = {
            "loss": recent.loss / recent.predictions,
            "words_per_second": recent.tokens / seconds,
        }
        line = f"{text.figures(figures)}, {recent.progress:.0%}, {text.duration(left)} left"
        if self._is_live:
            row = Table.grid(padding=(0, 2))
            row.add_row(ProgressBar(1, recent.progress, width=30), line)
            self._live.update(row)
            self._live.start()
            self._live.refresh()
        else:
            self._console.out(f"[voidps] {line}", highlight=False)
