"""Training on the threads of one process, which share whole tables.

Reading threads turn blocks of text into windows, ahead of the training threads. These take
passages of windows in the text's order, so with one of them a seed always gives the same vectors.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, TypeVar

from voidps.word2vec.arrays import Ids, Longs
from voidps.word2vec.settings import Settings
from voidps.word2vec.shard.tables import Tables
from voidps.word2vec.text.schedule import Block, Schedule, Trained
from voidps.word2vec.text.sources import Source

PASSAGE_DOTS = 1 << 21
"""Of skip-gram: some 20 ms of work, so that Python's share is small and Ctrl-C is heard at once."""

_TRAINERS_PER_READER = 2

_Result = TypeVar("_Result")


class Threads:
    def __init__(
        self, source: Source, counts: Longs, tree: Ids | None, settings: Settings, count: int
    ) -> None:
        self.schedule = Schedule(source, counts, settings, workers=1)
        self.tables = Tables(counts, slice(0, settings.dimensions), settings, tree)
        self._count = count
        self._passage_pairs = PASSAGE_DOTS // self.tables.most_targets

    def train(self, epoch: int, report: Callable[[Trained], None] | None = None) -> Trained:
        """No thread is left when this returns or raises. `report` runs in the caller's."""
        reader_count = math.ceil(self._count / _TRAINERS_PER_READER)
        readers = ThreadPoolExecutor(reader_count, "voidps-reader")
        trainers = ThreadPoolExecutor(self._count, "voidps-trainer")
        done = Trained()
        with ExitStack() as stack:
            for pool in (readers, trainers):
                stack.callback(pool.shutdown, cancel_futures=True)
            blocks = _ahead(readers, self._block, self.schedule.texts(0, epoch), reader_count)
            passages = ((each, n) for each in blocks for n in range(each.windows.frame_count))
            for trained in _ahead(trainers, self._train, passages, 4 * self._count):
                done += trained
                if report:
                    report(trained)
        return done

    def _block(self, number: int, text: bytes) -> Block:
        return self.schedule.block(0, number, text, self._passage_pairs)

    def _train(self, block: Block, index: int) -> Trained:
        schedule, passage = self.schedule, block.windows.passage(index)
        first, last = (schedule.alpha(schedule.progress(block, n)) for n in (index, index + 1))
        loss = self.tables.train(passage, (first, last), block.seed + index)
        pairs = int(passage.before.sum() + passage.after.sum())
        return schedule.trained(block, index, len(passage.centres), pairs, loss)


def _ahead(
    pool: Executor, work: Callable[..., _Result], calls: Iterable[tuple[Any, ...]], most: int
) -> Iterator[_Result]:
    """The results in order, with `most` more under way. `pool.map` would take all calls at once."""
    under_way: deque[Future[_Result]] = deque()
    for arguments in calls:
        under_way.append(pool.submit(work, *arguments))
        if len(under_way) > most:
            yield under_way.popleft().result()
    while under_way:
        yield under_way.popleft().result()
