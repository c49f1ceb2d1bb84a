"""Small drivers that misbehave on request."""

import asyncio
from dataclasses import dataclass

import numpy as np

from voidps import BaseTrainer, DotAggregation, Frame, TrainingMessage

LINEAR = {"tests.node.linear:LeastSquares": {"features": 8}}
TALLY = {"tests.node.drivers:Tally": {}}


@dataclass(frozen=True)
class Count(TrainingMessage):
    """Adds 1 to every cell, unless shard 1 is told to do something else."""

    mischief: str = ""
    ballast: np.ndarray | None = None


class Tally(BaseTrainer):
    target_message_class = Count

    async def init(self, context):
        await super().init(context)
        columns = context.my_slice(6)
        self.cells = context.storage.add("cells", np.zeros((4, columns.stop - columns.start)))
        self.requests = 0
        self.completed = []

    async def start_training(self, count):
        self.add_completion_hook(count, self.completed.append)
        await super().start_training(count)

    async def pick_training(self, count):
        if count.mischief == "dawdle":
            await asyncio.sleep(100 * self.context.shard_index)
        if self.context.shard_index == 1 and count.mischief == "raise":
            raise ValueError("told to")
        if not (self.context.shard_index == 1 and count.mischief == "forget"):
            self.contribute(count, DotAggregation, np.ones(1))

    async def aggregation_finished(self, dot):
        self.cells += 1
        self.requests += 1
        reply = object() if dot.message.mischief == "unsendable" else self.requests
        await self.finish_training(dot.message, reply)

    def save_state(self):
        return {"requests": self.requests, "marks": np.arange(self.requests, dtype=np.int16)}

    def load_state(self, state):
        assert list(state["marks"]) == list(range(state["requests"]))
        self.requests = state["requests"]


@dataclass(frozen=True)
class Word(TrainingMessage):
    text: str


class Joiner(BaseTrainer):
    target_message_class = Word
    takes_frames = True

    async def start_training(self, message):
        words = message.messages if isinstance(message, Frame) else [message]
        await self.finish_training(message, " ".join(word.text for word in words))


class Broken(Tally):
    async def init(self, context):
        raise RuntimeError("no tables today")
