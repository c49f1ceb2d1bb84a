"""A shard's columns of the tables that a script has lent for an epoch.

The script has them whole, so they are in no checkpoint and no output of the job.
"""

from voidps import DriverError
from voidps.word2vec.arrays import Floats
from voidps.word2vec.messages import LendRows, LendTables, ReturnRows
from voidps.word2vec.shard.tables import Tables
from voidps.word2vec.tree import is_tree


class Loan:
    def __init__(self, terms: LendTables, columns: slice) -> None:
        if terms.tree is not None and not is_tree(terms.tree, len(terms.counts)):
            raise DriverError(f"the lent tree is not one of {len(terms.counts):,} words")
        self._columns = columns
        self.tables = Tables(terms.counts, columns, terms.settings, terms.tree)

    def exchange(self, message: LendRows | ReturnRows) -> Floats | None:
        rows = self.tables.arrays[message.name][message.start :]
        if isinstance(message, ReturnRows):
            return rows[: message.stop - message.start].copy()
        rows[: len(message.values)] = message.values[:, self._columns]
        return None
