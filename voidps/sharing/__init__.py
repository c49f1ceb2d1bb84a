"""Gradient sharing: workers send the large elements of their progress, one quantum at a time.

Of the rest of voidps, it imports only public names.
"""

from voidps.replica import IndexedTail
from voidps.sharing.accumulator import GradientsAccumulator
from voidps.sharing.driver import SilentTrainingDriver
from voidps.sharing.messages import SilentUpdatesMessage
from voidps.sharing.step_function import StepFunction

__all__ = [
    "GradientsAccumulator",
    "IndexedTail",
    "SilentTrainingDriver",
    "SilentUpdatesMessage",
    "StepFunction",
]
