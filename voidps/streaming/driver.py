"""Streaming as a driver on the log."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from voidps import DriverContext
from voidps.compression import BlockQuantiser
from voidps.replica import Layout, ReplicaDriver
from voidps.streaming.algorithm import Streaming
from voidps.streaming.messages import (
    MergedParts,
    StandIn,
    StreamingPart,
    StreamingRest,
    StreamingRound,
)
from voidps.streaming.options import StreamingOptions

_MERGER = "merger/"


class StreamingDriver(Streaming, ReplicaDriver):
    """Workers send one fragment after another, quantised, and never wait for a round."""

    target_message_class = StreamingPart
    message_classes = (StreamingRest, StreamingRound, MergedParts, StandIn)
    Options = StreamingOptions

    def __init__(self, options: StreamingOptions | None = None, **keywords: Any) -> None:
        ReplicaDriver.__init__(self, options, **keywords)
        Streaming.__init__(self, self.options)

    async def init(self, context: DriverContext) -> None:
        # Nobody waits for a round, so workers would train alone while a master loads its kernels.
        await context.offload(_load_kernels, BlockQuantiser(self.options.bits))
        await super().init(context)

    def save_state(self) -> Mapping[str, Any]:
        merger = self.save_merger(self.shared_model)
        return {**super().save_state(), **{_MERGER + key: value for key, value in merger.items()}}

    def load_state(self, state: dict[str, Any]) -> None:
        keys = [key for key in state if key.startswith(_MERGER)]
        self.load_merger({key.removeprefix(_MERGER): state.pop(key) for key in keys})
        super().load_state(state)

    def statistics(self) -> dict[str, Any]:
        shared = self.shared_model
        return super().statistics() | (self.figures(shared) if shared else {})


def _load_kernels(codec: BlockQuantiser) -> None:
    model, spans = {"w": np.ones(1, np.float32)}, (("w", 0, 1),)
    payload = codec.encode(model, model, spans)
    codec.check(payload, spans, Layout.of(model))
    codec.add(payload, model, spans)
    codec.require_finite(model, model, ("w",))
