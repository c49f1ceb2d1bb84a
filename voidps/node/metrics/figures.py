"""What a node has reported: the latest of each figure, and the reports that have not gone out."""

from collections import deque
from collections.abc import Mapping
from typing import SupportsFloat

from voidps.errors import ConfigurationError
from voidps.node.protocol import StepFigures

MAX_FIGURES = 64
MAX_FIGURE_TEXT = 200
MAX_UNSENT = 10_000


class ReportedFigures:
    """`add` may be called on any thread."""

    def __init__(self) -> None:
        self.latest: dict[str, float | str] = {}
        self._unsent: deque[StepFigures] = deque(maxlen=MAX_UNSENT)

    def add(self, figures: Mapping[str, SupportsFloat | str], step: int) -> None:
        """A whole number among `figures` that is named `step` stands in for `step`."""
        checked = {name: _figure(name, value) for name, value in figures.items()}
        if len(merged := self.latest | checked) > MAX_FIGURES:
            raise ConfigurationError(f"a node can report at most {MAX_FIGURES} different figures")
        self.latest = merged
        if isinstance(named := checked.get("step"), int | float) and _is_count(named):
            step = int(checked.pop("step"))
        if checked:
            self._unsent.append(StepFigures(step, checked))

    def take_unsent(self) -> tuple[StepFigures, ...]:
        return tuple(self._unsent.popleft() for _ in range(len(self._unsent)))


def _is_count(number: float) -> bool:
    return 0 <= number < 2**63 and number % 1 == 0


def _figure(name: str, value: SupportsFloat | str) -> float | str:
    if isinstance(value, str):
        return value[:MAX_FIGURE_TEXT]
    try:
        return value if type(value) is int and abs(value) < 2**63 else float(value)
    except (TypeError, ValueError):
        raise ConfigurationError(f"the figure {name!r} is neither a number nor text") from None
