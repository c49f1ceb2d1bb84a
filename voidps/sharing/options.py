"""The keys under `drivers: gradient_sharing:`."""

from typing import Literal, Self

from pydantic import Field, model_validator

from voidps import DriverOptions
from voidps.compression import ThresholdCodec
from voidps.sharing.step_function import StepFunction

DEFAULT_DENSITY = 0.002
_WARM_UP_STEPS = 30
_WARM_UP_FACTOR = 10
_SHORTEST_INTERVAL, LONGEST_INTERVAL = 4, 8
_STEPS_HELD_BY_ALL = 32


class SharingOptions(DriverOptions):
    compression: Literal["threshold", "none"] = "threshold"
    density: float = Field(DEFAULT_DENSITY, gt=0, le=1)
    threshold: float | None = Field(None, gt=0, le=ThresholdCodec.MAX_THRESHOLD)
    scale: StepFunction = StepFunction.AUTO
    max_staleness: int | None = Field(None, ge=0)

    @model_validator(mode="after")
    def _refuse_two_rules(self) -> Self:
        if self.threshold is not None and self.density != DEFAULT_DENSITY:
            raise ValueError("set either density or a fixed threshold, not both")
        return self

    def density_at(self, step: int) -> float:
        """The density at a worker's `step`, from 1: early steps are large and set the course."""
        left = max(1 - (step - 1) / _WARM_UP_STEPS, 0)
        return min(self.density * float(_WARM_UP_FACTOR**left), 1.0)

    def interval_at(self, step: int, workers: int) -> int:
        """How many steps' quanta go in one update.

        A message costs more CPU than its quanta do, but lateness hurts more the more workers there
        are. A higher density makes the message worth its cost sooner.
        """
        if step <= _WARM_UP_STEPS or self.threshold is not None or self.max_staleness is not None:
            return 1
        interval = _STEPS_HELD_BY_ALL // max(workers, 1)
        interval = min(max(interval, _SHORTEST_INTERVAL), LONGEST_INTERVAL)
        return max(int(interval * min(DEFAULT_DENSITY / self.density, 1)), 1)
