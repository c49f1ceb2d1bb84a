"""A worker's program: agree on the vocabulary, then keep the shards supplied with frames."""

import asyncio
import logging
from typing import Any

from voidps import PeerLostError, VoidParameterServer
from voidps.word2vec import messages
from voidps.word2vec.files import checks
from voidps.word2vec.files.corpus import Corpus
from voidps.word2vec.files.origin import Origin
from voidps.word2vec.options import Word2VecOptions
from voidps.word2vec.place import Place
from voidps.word2vec.sending import FrameSender
from voidps.word2vec.settings import Settings
from voidps.word2vec.text.counting import WordCounter
from voidps.word2vec.text.schedule import Schedule
from voidps.word2vec.text.sources import CorpusSource
from voidps.word2vec.vocabulary import Vocabulary

logger = logging.getLogger("voidps")

_POLL_SECONDS = 0.1  # a request that waited on the shards would hold up their checkpoints


class CorpusWorker:
    def __init__(self, node: VoidParameterServer, options: Word2VecOptions, cbow: bool) -> None:
        self._node, self._options, self._settings = node, options, Settings.of(options, cbow)
        self._workers = node.config.workers
        self._rank = self._workers if node.rank is None else node.rank

    async def run(self) -> None:
        if self._rank >= self._workers:
            logger.warning("the corpus is divided among %d workers already", self._workers)
            return
        corpus = await asyncio.to_thread(checks.open_corpus, self._options, self._node.config)
        schedule = None
        while (reply := await self._ask_place()).place is None:
            if reply.sets_up:
                schedule = await self._set_up(corpus)
            else:
                await asyncio.sleep(_POLL_SECONDS)
        if schedule is None:
            vocabulary = (await self._node.request(messages.VocabularyRequest())).vocabulary
            schedule = await self._schedule(corpus, vocabulary)
        await self._train_through_outages(schedule, reply.place)
        self._node.report(progress=1.0)

    async def _train_through_outages(self, schedule: Schedule, place: dict[str, Any]) -> None:
        while True:
            try:
                start = Place.from_data(place)
                blocks = schedule.blocks(self._rank, start.first_open_block)
                await FrameSender(self._node, schedule, self._rank).send(blocks, start)
                return
            except PeerLostError as error:
                # The shards still answer if it was this worker that was frozen or cut off.
                now = (await self._ask_place()).place
                if now is None or now == place:
                    raise
                place = now
                logger.warning("%s; going on from the last frames that were trained", error)

    async def _ask_place(self) -> messages.PlaceReply:
        request = messages.PlaceRequest(self._rank, self._workers)
        reply: messages.PlaceReply = await self._node.request(request)
        return reply

    async def _schedule(self, corpus: Corpus, vocabulary: Vocabulary) -> Schedule:
        source = await asyncio.to_thread(CorpusSource, corpus, vocabulary)
        return Schedule(source, vocabulary.counts, self._settings, self._workers)

    async def _set_up(self, corpus: Corpus) -> Schedule:
        node, origin = self._node, Origin.of(self._options)
        vocabulary = await self._count(corpus, origin)
        schedule = await self._schedule(corpus, vocabulary)
        await asyncio.to_thread(schedule.check_trains)
        await node.request(messages.CreateTables(vocabulary))
        if taken := await origin.fill(node, vocabulary):
            logger.info("%s", taken)
        await node.request(messages.OpenTables())
        return schedule

    async def _count(self, corpus: Corpus, origin: Origin) -> Vocabulary:
        counter = WordCounter(corpus, origin.counting)
        while await asyncio.to_thread(counter.count_block):
            self._node.report(tokens=counter.tokens)
        vocabulary = await asyncio.to_thread(lambda: origin.vocabulary(counter.vocabulary()))
        logger.info("%s words in %s tokens", f"{len(vocabulary):,}", f"{counter.tokens:,}")
        return vocabulary
