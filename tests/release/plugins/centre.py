"""A driver from the manual of the release, which has to work unchanged."""

from dataclasses import dataclass

import numpy as np

from voidps import BaseTrainer, DotAggregation, DriverOptions, TrainingMessage


@dataclass(frozen=True)
class Rows(TrainingMessage):
    x: np.ndarray


class Centre(BaseTrainer):
    target_message_class = Rows

    class Options(DriverOptions):
        width: int
        rate: float = 0.2

    async def init(self, context):  # on each node that holds a slice
        await super().init(context)
        self.mine = context.my_slice(self.options.width)
        self.mean = context.storage.add("mean", np.zeros(self.mine.stop - self.mine.start))

    async def pick_training(self, rows):  # on every shard
        offsets = rows.x[:, self.mine] - self.mean
        self.contribute(rows, DotAggregation, (offsets**2).sum(axis=1))

    async def aggregation_finished(self, squares):  # on every shard, with the sum of the pieces
        rows = squares.message
        self.mean += self.options.rate * (rows.x[:, self.mine].mean(axis=0) - self.mean)
        await self.finish_training(rows, reply=np.sqrt(squares.result))
