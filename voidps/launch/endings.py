"""How a node's process ended, and how the job did."""

import signal
from dataclasses import dataclass

from voidps.launcher_reports import report_line
from voidps.node import Outcome, Summary
from voidps.node.status import as_json_data

EXIT_CODES = {Outcome.FINISHED: 0, Outcome.FAILED: 1, Outcome.INTERRUPTED: 130}
BAD_USAGE = 2


@dataclass(frozen=True)
class Exit:
    """A script never has an `outcome`, and neither has a crash."""

    code: int
    cause: str = ""
    outcome: Outcome | None = None
    misconfigured: bool = False  # another try would end the same way
    traceback: str = ""
    summary: Summary | None = None  # a master's
    finished_runs: tuple[str, ...] = ()  # from a master, if the scripts want another run

    def __str__(self) -> str:
        if self.code < 0:
            return self.cause or f"killed by {_signal_name(-self.code)}"
        return self.cause or f"exit code {self.code}"

    def report(self) -> str:
        return report_line(ending=as_json_data(vars(self)))


@dataclass(frozen=True)
class JobEnding:
    outcome: Outcome
    reason: str = ""
    misconfigured: bool = False

    @property
    def exit_code(self) -> int:
        return BAD_USAGE if self.misconfigured else EXIT_CODES[self.outcome]


def _signal_name(number: int) -> str:
    return next((each.name for each in signal.Signals if each == number), f"signal {number}")
