"""Messages that use every kind of field."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from voidps.wire import Frame, MessageCodec, TrainingMessage, VoidMessage


class Colour(enum.Enum):
    RED = "red"
    BLUE = 2


@dataclass(frozen=True)
class Tree:
    leaf: np.ndarray | None = None
    children: tuple[Tree, ...] = ()


@dataclass(frozen=True)
class Batch(TrainingMessage):
    x: np.ndarray


@dataclass(frozen=True)
class Loose(VoidMessage):
    value: Any


@dataclass(frozen=True)
class Everything(VoidMessage):
    count: int
    rate: float = 0.0
    flag: bool = False
    text: str = ""
    blob: bytes = b""
    colour: Colour = Colour.RED
    mode: Literal["sum", "mean"] = "sum"
    weights: NDArray[np.float32] | None = None
    row: float | int | tuple[int, int] | np.ndarray | None = None
    names: Sequence[str] = field(default_factory=list)
    by_rank: dict[int, list[float]] = field(default_factory=dict)
    tree: Tree | None = None
    request: TrainingMessage | None = None


CODEC = MessageCodec([Batch, Loose, Everything, Frame])

FULL = Everything(
    count=-(2**63),
    rate=0.25,
    flag=True,
    text="naïve \udcff \0",
    blob=b"\xff\0",
    colour=Colour.BLUE,
    mode="mean",
    weights=np.ones((2, 3), np.float32),
    row=(1, 2),
    names=["a", "b"],
    by_rank={3: [1.5]},
    tree=Tree(np.arange(3), (Tree(), Tree(np.zeros(0)))),
    request=Batch(np.array(7), originator_id="abc", task_id=9),
    task_id=2**64 - 1,
)


def round_trip(message, codec=CODEC):
    return codec.decode([bytes(frame) for frame in codec.encode(message)])


def describe(value):
    """A value in a form whose equality is exact, down to types, bits and NaNs."""
    if isinstance(value, np.ndarray):
        return "array", value.dtype, value.shape, value.tobytes()
    if is_dataclass(value):
        return type(value), [describe(getattr(value, f.name)) for f in fields(value)]
    if isinstance(value, list | tuple):
        return type(value), [describe(item) for item in value]
    if isinstance(value, dict):
        return dict, describe(list(value.items()))
    return type(value), repr(value)
