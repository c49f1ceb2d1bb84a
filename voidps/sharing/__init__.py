"""Gradient sharing: workers send the large elements of their progress, one quantum at a time."""

from voidps.sharing.accumulator import GradientsAccumulator
from voidps.sharing.messages import SilentUpdatesMessage
from voidps.sharing.step_function import StepFunction

__all__ = ["GradientsAccumulator", "SilentUpdatesMessage", "StepFunction"]
