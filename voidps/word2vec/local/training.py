"""Training the caller's own tables on a spool, an epoch at a time."""

from typing import Self

from voidps import ConfigurationError, VoidConfiguration
from voidps.word2vec.arrays import Floats, Ids, Longs
from voidps.word2vec.local.threads import Threads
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
        if shards or config:
            raise ConfigurationError("sentences from Python are trained only on threads")
        self._tables = tables
        source = SpoolSource(spool, rows, len(counts))
        self._threads = Threads(source, counts, tree, settings, threads)

    def epoch(self, number: int) -> Trained:
        """The tables are read first and written last, so an epoch that fails changes nothing."""
        own = self._threads.tables.arrays
        for name, array in own.items():
            array[:] = self._tables[name]
        done = self._threads.train(number)
        for name, array in own.items():
            self._tables[name][:] = array
        return done

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass
