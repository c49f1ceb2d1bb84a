"""From a corpus to a file of vectors in this process, with a job's checks and errors."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from voidps import VoidConfiguration
from voidps.word2vec.arrays import Floats, Longs
from voidps.word2vec.files import checks
from voidps.word2vec.files.export import export
from voidps.word2vec.files.origin import Origin
from voidps.word2vec.local.threads import Threads
from voidps.word2vec.options import Word2VecOptions
from voidps.word2vec.settings import Settings
from voidps.word2vec.text.counting import WordCounter
from voidps.word2vec.text.schedule import Trained
from voidps.word2vec.text.sources import CorpusSource


@dataclass(frozen=True)
class _OwnTables:
    arrays: dict[str, Floats]

    async def get_vector(self, name: str, rows: slice) -> Floats:
        return self.arrays[name][rows]

    async def assign(self, name: str, values: Floats, rows: slice | Longs) -> None:
        self.arrays[name][rows] = values


def train_file(
    options: Word2VecOptions,
    *,
    cbow: bool,
    threads: int,
    say: Callable[[str], None],
    report: Callable[[Trained], None],
) -> None:
    no_job = VoidConfiguration()
    corpus = checks.open_corpus(options, no_job)
    checks.check_init(options)
    checks.check_output(options, no_job)

    origin = Origin.of(options)
    counted, tokens = WordCounter(corpus, origin.counting).count_all()
    vocabulary = origin.vocabulary(counted)
    say(f"{len(vocabulary):,} words in {tokens:,} tokens")
    settings = Settings.of(options, cbow)
    source = CorpusSource(corpus, vocabulary)
    run = Threads(source, vocabulary.counts, vocabulary.tree, settings, threads)
    run.schedule.check_trains()
    holder = _OwnTables(run.tables.arrays)
    if taken := asyncio.run(origin.fill(holder, vocabulary)):
        say(taken)
    for epoch in range(options.epochs):
        run.train(epoch, report)
    asyncio.run(export(holder, vocabulary, options, cbow))
