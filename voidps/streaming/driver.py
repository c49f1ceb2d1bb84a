"""Streaming as a driver on the log."""

from typing import Any

import numpy as np

from voidps import DriverContext
from voidps.compression import BlockQuantiser
from voidps.replica import Layout, ReplicaDriver
from voidps.streaming.algorithm import Streaming
from voidps.streaming.messages import StreamingPart, StreamingRest, StreamingRound
from voidps.streaming.options import StreamingOptions


class StreamingDriver(Streaming, ReplicaDriver):
    """Workers send one fragment after another, quantised, and never wait for a round."""

    target_message_class = StreamingPart
    message_classes = (StreamingRest, StreamingRound)
    Options = StreamingOptions

    def __init__(self, options: StreamingOptions | None = None, **keywords: Any) -> None:
        ReplicaDriver.__init__(self, options, **keywords)
        Streaming.__init__(self, self.options)

    async def init(self, context: DriverContext) -> None:
        # Nobody waits for a round, so workers would train alone while a master loads its kernels.
        await context.offload(_load_kernels, BlockQuantiser(self.options.bits))
        await super().init(context)

    def statistics(self) -> dict[str, Any]:
        shared = self.shared_model
        return super().statistics() | (self.figures(shared) if shared else {})


def _load_kernels(codec: BlockQuantiser) -> None:
    model, spans = {"w": np.ones(1, np.float32)}, (("w", 0, 1),)
    payload = codec.encode(model, model, spans)
    codec.check(payload, spans, Layout.of(model))
    codec.add(payload, model, spans)
    codec.require_finite(model, model, ("w",))
