"""Which run of its job a launched script has come to. After `finish()`, its next server begins one.

The record is the process's, because a script builds each server anew from the same environment.
"""

import logging
from dataclasses import dataclass, field
from pathlib import Path

from voidps.config import VoidConfiguration
from voidps.config.later_runs import run_after
from voidps.errors import JobFinishedError
from voidps.node import Outcome

logger = logging.getLogger("voidps")


@dataclass
class ScriptRuns:
    first_output: Path | None
    _outcomes: dict[str, str] = field(default_factory=dict)
    _ranks: set[int] = field(default_factory=set)
    _left: str | None = None

    @staticmethod
    def of(config: VoidConfiguration) -> "ScriptRuns":
        """A program that starts its own masters also names its runs, and keeps no record."""
        fresh = ScriptRuns(config.output)
        return _BY_MASTER.setdefault(config.master, fresh) if config.in_env() else fresh

    def next(self, config: VoidConfiguration) -> VoidConfiguration:
        if not (finished := tuple(self._outcomes)):
            return config
        if Outcome.FAILED in self._outcomes.values():
            raise JobFinishedError("this script's last run has failed, and that has ended the job")
        if config.rank is None and len(self._ranks) == 1:
            config = config.replace(rank=min(self._ranks))
        if config.output != self.first_output and not config.finished_runs:
            return config.replace(finished_runs=finished)  # the script has named a folder itself
        return run_after(finished, config.replace(output=self.first_output))

    def joined(self, run: str, rank: int) -> None:
        self._ranks.add(rank)
        if run == self._left:
            logger.warning(
                "this script joins the run that it had left, and takes up that run's model. "
                "To train another model, call finish() first"
            )

    def left(self, run: str) -> None:
        self._left = run

    def finished(self, run: str, outcome: str) -> None:
        self._outcomes[run] = outcome


_BY_MASTER: dict[str, ScriptRuns] = {}
