"""How far a worker has come in its share of the corpus.

Shards keep this beside the tables, so a checkpoint holds both as of one moment. Frames finish out
of order, so a place is more than one number.
"""

from dataclasses import dataclass, field
from typing import Any, Self


@dataclass(frozen=True)
class Mark:
    """Names a frame. Blocks are numbered through all epochs, for each worker."""

    rank: int
    block: int
    frame: int
    first_open_block: int
    """All of this worker's frames in blocks before it have been answered."""


@dataclass
class Place:
    first_open_block: int = 0
    trained: set[tuple[int, int]] = field(default_factory=set)
    """The (block, frame) of each trained frame from the first open block on."""

    def has(self, block: int, frame: int) -> bool:
        return block < self.first_open_block or (block, frame) in self.trained

    def add(self, mark: Mark) -> None:
        self.trained.add((mark.block, mark.frame))
        if mark.first_open_block > self.first_open_block:
            self.first_open_block = mark.first_open_block
            self.trained = {each for each in self.trained if each[0] >= self.first_open_block}

    def to_data(self) -> dict[str, Any]:
        trained = [list(each) for each in sorted(self.trained)]
        return {"first_open_block": self.first_open_block, "trained": trained}

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Self:
        return cls(data["first_open_block"], {(block, frame) for block, frame in data["trained"]})
