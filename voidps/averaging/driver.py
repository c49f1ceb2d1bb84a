"""Parameter averaging as a driver on the log."""

from typing import Any

from voidps import DriverContext
from voidps.averaging.algorithm import Averaging, open_round
from voidps.averaging.messages import Contribution, RoundMean
from voidps.averaging.options import AveragingOptions
from voidps.replica import ReplicaDriver


class AveragingDriver(Averaging, ReplicaDriver):
    """Workers train alone for `frequency` steps, and then go on from their average."""

    target_message_class = Contribution
    message_classes = (RoundMean,)
    Options = AveragingOptions

    def __init__(self, options: AveragingOptions | None = None, **keywords: Any) -> None:
        ReplicaDriver.__init__(self, options, **keywords)
        Averaging.__init__(self, self.options)

    async def init(self, context: DriverContext) -> None:
        self.clipboard = context.clipboard
        await super().init(context)

    def statistics(self) -> dict[str, Any]:
        figures = super().statistics()
        if self.shared_model is not None:
            figures["rounds"] = open_round(self.shared_model)
        return figures | (vars(self.lateness) if self.lateness else {})
