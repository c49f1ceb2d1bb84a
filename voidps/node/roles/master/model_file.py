"""Writing model.safetensors: the drivers' arrays, and the shards' slices joined block by block."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from voidps.errors import DriverError
from voidps.node.concurrency import Background
from voidps.node.requests.vectors import ExportsRequest, VectorRequest, rows_of
from voidps.node.storage.arrays import Array
from voidps.node.storage.tensor_file import Form, TensorWriter, dtype_named
from voidps.wire import TrainingMessage


async def write_model(
    path: Path,
    whole: dict[str, Array],
    ask: Callable[[TrainingMessage], Awaitable[Any]],
    background: Background,
) -> None:
    offload = background.offload
    sliced = {
        name: Form(dtype_named(dtype), tuple(shape))
        for name, (dtype, shape) in (await ask(ExportsRequest())).items()
    }
    if clash := whole.keys() & sliced.keys():
        raise DriverError(f"the model and the storage both hold {sorted(clash)}")
    forms = sliced | {name: Form(array.dtype, array.shape) for name, array in whole.items()}
    if not forms:
        return
    writer = await offload(TensorWriter, path, forms, {"format": "pt"})
    try:
        for name in writer.order:
            if name in whole:
                await offload(writer.write, whole[name])
                continue
            form = sliced[name]
            for rows in form.row_blocks() if len(form.shape) > 1 else [None]:
                await offload(writer.write, await ask(VectorRequest(name, rows_of(rows))))
        await offload(writer.commit)
    finally:
        writer.discard()
