"""Training the caller's own tables on a spool, an epoch at a time."""

from typing import Self

from voidps import VoidConfiguration
from voidps.word2vec.arrays import Floats, Ids, Longs
from voidps.word2vec.local.lending import Lender
from voidps.word2vec.local.threads import Threads
from voidps.word2vec.messages import LendTables
from voidps.word2vec.settings import Settings
from voidps.word2vec.shard.tables import Tables
from voidps.word2vec.text.schedule import Trained
from voidps.word2vec.text.sources import SpoolSource
from voidps.word2vec.text.spool import Spool


def first_tables(counts: Longs, settings: Settings) -> dict[str, Floats]:
    """`syn0`, and `syn1neg` and `syn1` if they are used, as a job would begin with them."""
    arrays = Tables(counts, slice(0, settings.dimensions), settings).arrays
    return {name: array.copy() for name, array in arrays.items()}


class Training:
    """A context manager. `rows` has a row of `counts` and `tables` for each word of the spool."""

    def __init__(
        self,
        spool: Spool,
        rows: Ids,
        counts: Longs,
        tables: dict[str, Floats],
        settings: Settings,
        *,
        tree: Ids | None = None,
        threads: int = 1,
        shards: int = 0,
        config: VoidConfiguration | None = None,
    ) -> None:
        """It trains on the job `config`, or on `shards` shards of its own, or else on `threads`."""
        source, self._tables = SpoolSource(spool, rows, len(counts)), tables
        self._trainer: Lender | _OnThreads
        if shards or config:
            self._trainer = Lender(source, LendTables(settings, counts, tree), shards, config)
        else:
            self._trainer = _OnThreads(Threads(source, counts, tree, settings, threads))

    def epoch(self, number: int) -> Trained:
        """The tables are read first and written last, so an epoch that fails changes nothing."""
        done, trained = self._trainer.train(number, self._tables)
        _copy(trained, self._tables)
        return done

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._trainer.close()


class _OnThreads:
    """Trains a copy of the tables, as a `Lender` has its shards do."""

    def __init__(self, threads: Threads) -> None:
        self._threads = threads

    def train(self, epoch: int, tables: dict[str, Floats]) -> tuple[Trained, dict[str, Floats]]:
        copies = self._threads.tables.arrays
        _copy(tables, copies)
        return self._threads.train(epoch), copies

    def close(self) -> None:
        """The threads end with each epoch."""


def _copy(tables: dict[str, Floats], into: dict[str, Floats]) -> None:
    for name, table in into.items():
        table[:] = tables[name]
