"""A whole plugin: least squares on column shards."""

from dataclasses import dataclass

import numpy as np

from voidps import BaseTrainer, DotAggregation, DriverOptions, TrainingMessage


@dataclass(frozen=True)
class Batch(TrainingMessage):
    x: np.ndarray
    y: np.ndarray


class LeastSquares(BaseTrainer):
    target_message_class = Batch

    class Options(DriverOptions):
        features: int
        rate: float = 0.1

    async def init(self, context):
        await super().init(context)
        self.columns = context.my_slice(self.options.features)
        width = self.columns.stop - self.columns.start
        self.w = context.storage.add("w", np.zeros(width))

    async def pick_training(self, batch):
        self.contribute(batch, DotAggregation, batch.x[:, self.columns] @ self.w)

    async def aggregation_finished(self, dot):
        batch = dot.message
        error = dot.result - batch.y
        self.w -= self.options.rate * error @ batch.x[:, self.columns] / len(error)
        await self.finish_training(batch, reply=float(error @ error))
