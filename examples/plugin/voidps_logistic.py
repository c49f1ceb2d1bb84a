"""Sparse logistic regression with AdaGrad. Each shard holds a range of the features."""

from dataclasses import dataclass

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from voidps import BaseTrainer, DotAggregation, DriverContext, DriverOptions, TrainingMessage


@dataclass(frozen=True)
class Predict(TrainingMessage):
    """A sparse matrix of `count` rows, as (row, feature, value). The reply is each row's chance."""

    is_query = True
    count: int
    rows: np.ndarray
    features: np.ndarray
    values: np.ndarray


@dataclass(frozen=True)
class Learn(Predict):
    """The same with a label, 0 or 1, for each row. The reply is the loss before the step."""

    is_query = False
    labels: np.ndarray


class LogisticRegression(BaseTrainer):
    target_message_class = Learn
    message_classes = (Predict,)

    class Options(DriverOptions):
        features: PositiveInt
        rate: PositiveFloat = 0.5

    async def init(self, context: DriverContext) -> None:
        await super().init(context)
        self.mine = context.my_slice(self.options.features)
        width = self.mine.stop - self.mine.start
        self.weights = context.storage.add("weights", np.zeros(width))
        # Checkpoints hold it, so that a resumed run keeps its step sizes. The model file need not.
        self.squares = context.storage.add("squares", np.zeros(width), export=False)

    async def start_training(self, batch: Predict) -> None:
        """On one shard, before any has changed. An exception goes back to the sender."""
        if not ((batch.features >= 0) & (batch.features < self.options.features)).all():
            raise ValueError(f"features run from 0 to {self.options.features - 1}")
        if not np.isfinite(batch.values).all():
            raise ValueError("values must be finite")
        if isinstance(batch, Learn) and np.isin(batch.labels, (0, 1)).sum() != batch.count:
            raise ValueError("each row needs one label, 0 or 1")
        await super().start_training(batch)

    async def pick_training(self, batch: Predict) -> None:
        rows, columns, values = self._my_part(batch)
        partial = np.bincount(rows, values * self.weights[columns], minlength=batch.count)
        self.contribute(batch, DotAggregation, partial)

    async def aggregation_finished(self, dot: DotAggregation) -> None:
        batch, margins = dot.message, dot.result
        chances = np.exp(-np.logaddexp(0, -margins))
        if not isinstance(batch, Learn):
            await self.finish_training(batch, reply=chances)
            return
        rows, columns, values = self._my_part(batch)
        touched, places = np.unique(columns, return_inverse=True)
        gradient = np.bincount(places, values * (chances - batch.labels)[rows], len(touched))
        self.squares[touched] += gradient**2
        self.weights[touched] -= (
            self.options.rate * gradient / np.sqrt(self.squares[touched] + 1e-8)
        )
        loss = np.mean(np.logaddexp(0, margins) - batch.labels * margins)
        await self.finish_training(batch, reply=float(loss))

    def _my_part(self, batch: Predict) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        held = (batch.features >= self.mine.start) & (batch.features < self.mine.stop)
        return batch.rows[held], batch.features[held] - self.mine.start, batch.values[held]
