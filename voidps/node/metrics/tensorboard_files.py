"""Reports as TensorBoard's event files, in one folder for each node. All functions block.

The library encodes them. Its own writer is not used, since one failed write ends its thread.
"""

import importlib.util
import io
import os
from collections import defaultdict
from pathlib import Path
from typing import Any

from voidps.config import VoidConfiguration
from voidps.node.storage.output import append_whole


def check_tensorboard(config: VoidConfiguration) -> None:
    if config.tensorboard and importlib.util.find_spec("tensorboard") is None:
        cause = "needs the package tensorboard: pip install 'voidps[tensorboard]'"
        raise config.error_at("tensorboard", cause=cause)
    if config.tensorboard and config.output is None:
        raise config.error_at("tensorboard", cause="needs an `output` folder to write to")


def append_events(folder: Path, began: float, reports: list[dict[str, Any]]) -> None:
    """`began` names the files: TensorBoard reads a folder in the order of its names."""
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    encoded: dict[str, io.BytesIO] = defaultdict(io.BytesIO)
    for report in reports:
        event = Event(wall_time=report["time"], step=report["step"])
        for name, value in report["figures"].items():
            _add_figure(event.summary.value.add(tag=name), value)
        node = report["role"] if report["rank"] is None else f"{report['role']}-{report['rank']}"
        RecordWriter(encoded[node]).write(event.SerializeToString())
    for node, data in encoded.items():
        (folder / node).mkdir(parents=True, exist_ok=True)
        name = f"events.out.tfevents.{began:.6f}.{os.getpid()}"
        append_whole(folder / node / name, data.getvalue())


def _add_figure(entry: Any, value: float | str) -> None:
    from tensorboard.util.tensor_util import make_tensor_proto

    if isinstance(value, str):
        entry.metadata.plugin_data.plugin_name = "text"
        entry.tensor.CopyFrom(make_tensor_proto(value))
    else:
        entry.simple_value = value
