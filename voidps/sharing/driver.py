"""Gradient sharing as a driver on the log."""

from typing import Any

from voidps.replica import ReplicaDriver
from voidps.sharing.accumulator import GradientsAccumulator
from voidps.sharing.algorithm import GradientSharing
from voidps.sharing.messages import (
    DenseUpdate,
    LeaverResidual,
    MeanResidual,
    ResidualPart,
    SilentUpdatesMessage,
)
from voidps.sharing.options import SharingOptions
from voidps.sharing.step_function import StepFunction


class SilentTrainingDriver(GradientSharing, ReplicaDriver):
    """Workers share their optimizer's steps as quanta, and keep the rest until it adds up.

    The master's form is `SilentTrainingDriver(params=..., step_function=...)`, where `params` are
    the job's first model and are updated in place. A worker's is
    `SilentTrainingDriver(accumulator=...)`. Further keywords are the job file's options.
    """

    target_message_class = SilentUpdatesMessage
    message_classes = (DenseUpdate, LeaverResidual, ResidualPart, MeanResidual)
    Options = SharingOptions

    def __init__(
        self,
        options: SharingOptions | None = None,
        *,
        step_function: StepFunction | str | None = None,
        accumulator: GradientsAccumulator | None = None,
        **keywords: Any,
    ) -> None:
        if step_function is not None:
            keywords["scale"] = step_function
        if accumulator is not None:
            keywords["local"] = accumulator.local
        ReplicaDriver.__init__(self, options, **keywords)
        GradientSharing.__init__(self, self.options, accumulator)

    @property
    def updates_counter(self) -> int:
        return self.sparse_counter + self.dense_counter

    def statistics(self) -> dict[str, Any]:
        figures = {"sparse_updates": self.sparse_counter, "dense_updates": self.dense_counter}
        residual = {"residual": self.accumulator.residual} if self.accumulator else {}
        return super().statistics() | figures | residual
