"""What files of vectors and models are read into, and written from."""

from typing import Protocol

from voidps.word2vec.arrays import Floats, Longs


class TableHolder(Protocol):
    """A node of a job, which asks its shards, or the tables of one process."""

    async def get_vector(self, name: str, rows: slice, /) -> Floats: ...

    async def assign(self, name: str, values: Floats, rows: slice | Longs, /) -> None: ...
