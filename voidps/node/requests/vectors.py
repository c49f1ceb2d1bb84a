"""`get_vector` and `assign`: the driver that every node with a slice runs."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from voidps.errors import ConfigurationError, DriverError
from voidps.node.plugin.clipboard import VectorAggregation
from voidps.node.plugin.driver import BaseTrainer
from voidps.node.storage.arrays import Array, Row
from voidps.wire import TrainingMessage


@dataclass(frozen=True)
class RowRange:
    start: int | None
    stop: int | None
    step: int | None


@dataclass(frozen=True)
class VectorRequest(TrainingMessage):
    is_query = True
    name: str
    rows: int | RowRange | np.ndarray | None


@dataclass(frozen=True)
class AssignRequest(TrainingMessage):
    is_query = True
    name: str
    rows: int | RowRange | np.ndarray | None
    value: np.ndarray


@dataclass(frozen=True)
class ExportsRequest(TrainingMessage):
    """Answered with the type and joined shape of each array that belongs in the model file."""

    is_query = True


def rows_of(row: Row) -> int | RowRange | Array | None:
    if row is None:
        return None
    if isinstance(row, slice):
        return RowRange(row.start, row.stop, row.step)
    rows = np.asarray(row)
    if rows.ndim > 1 or (rows.size and rows.dtype.kind not in "iu"):
        raise ConfigurationError(f"row must be a number, a slice or a list of numbers, not {row!r}")
    return rows.astype(np.int64) if rows.ndim else int(rows)


class StorageDriver(BaseTrainer):
    target_message_class = VectorRequest
    message_classes = (AssignRequest, ExportsRequest)
    recovers_from_peers = True  # it has nothing to recover

    async def pick_training(self, message: VectorRequest | AssignRequest | ExportsRequest) -> None:
        storage = self.context.storage
        if isinstance(message, ExportsRequest):
            exports = {name: storage[name] for name in storage if storage.is_exported(name)}
            reply = {name: [array.dtype.name, list(array.shape)] for name, array in exports.items()}
            await self.finish_training(message, reply)
        elif isinstance(message, VectorRequest):
            await self.finish_training(message, self._select(message))
        else:
            # Nothing is written until every shard has accepted the rows and told its width.
            selected = self._select(message)
            width = -1 if selected is None else selected.shape[-1] if selected.ndim else 1
            self.contribute(message, VectorAggregation, np.array([width]))

    async def aggregation_finished(self, widths: VectorAggregation) -> None:
        message, shard = widths.message, self.context.shard_index or 0
        if (widths.result < 0).all():
            raise self._unknown(message.name)
        if (selected := self._select(message)) is not None:
            edges = np.cumsum([0, *widths.result.clip(0)])
            shape = (*selected.shape[:-1], int(edges[-1])) if selected.ndim else ()
            try:
                whole = np.broadcast_to(message.value, shape)
            except ValueError:
                raise DriverError(
                    f"cannot assign a value of shape {message.value.shape} to {shape} of "
                    f"{message.name!r}"
                ) from None
            mine = whole[..., edges[shard] : edges[shard + 1]] if selected.ndim else whole
            self.context.storage[message.name][_index(message.rows)] = mine
        await self.finish_training(message)

    def join_replies(self, message: Any, replies: list[Any]) -> Any:
        if isinstance(message, ExportsRequest):
            return _join_shapes(replies)
        if isinstance(message, AssignRequest):
            return None
        pieces = [piece for piece in replies if piece is not None]
        if not pieces:
            raise self._unknown(message.name)
        return np.concatenate(pieces, axis=-1) if len(pieces) > 1 and pieces[0].ndim else pieces[0]

    def _select(self, message: VectorRequest | AssignRequest) -> Array | None:
        array = self.context.storage.get(message.name)
        if array is None or message.rows is None:
            return array
        if array.ndim < 2:
            raise DriverError(f"{message.name!r} has no rows: its shape is {array.shape}")
        try:
            return np.asarray(array[_index(message.rows)])
        except IndexError as error:
            raise DriverError(f"{message.name!r} has {len(array)} rows: {error}") from None

    def _unknown(self, name: str) -> DriverError:
        return DriverError(f"no array is named {name!r}; there are {sorted(self.context.storage)}")


def _index(rows: int | RowRange | Array | None) -> Any:
    if isinstance(rows, RowRange):
        return slice(rows.start, rows.stop, rows.step)
    return ... if rows is None else rows


def _join_shapes(replies: list[dict[str, Any]]) -> dict[str, Any]:
    joined: dict[str, Any] = {}
    for reply in replies:
        for name, (dtype, shape) in reply.items():
            if name not in joined:
                joined[name] = [dtype, list(shape)]
            elif joined[name][0] != dtype or joined[name][1][:-1] != list(shape[:-1]):
                raise DriverError(f"the shards' {name!r} differ in more than their last axis")
            elif shape:
                joined[name][1][-1] += shape[-1]
    return joined
