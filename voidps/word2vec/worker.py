"""A worker's program: agree on the vocabulary, then keep the shards supplied with frames."""

import asyncio
import logging
import math
from collections import deque
from dataclasses import dataclass
from typing import Any

from voidps import DriverError, Frame, PeerLostError, VoidParameterServer
from voidps.word2vec import messages
from voidps.word2vec.files import checks
from voidps.word2vec.files.corpus import Corpus
from voidps.word2vec.files.export import import_vectors
from voidps.word2vec.options import Word2VecOptions, setting
from voidps.word2vec.place import Mark, Place
from voidps.word2vec.settings import Settings
from voidps.word2vec.text.counting import WordCounter
from voidps.word2vec.text.schedule import Block, Schedule
from voidps.word2vec.text.sources import CorpusSource
from voidps.word2vec.vocabulary import Vocabulary

logger = logging.getLogger("voidps")

_POLL_SECONDS = 0.1  # a request that waited on the shards would hold up their checkpoints
_REPORT_SECONDS = 0.5


@dataclass(frozen=True)
class _Sent:
    losses: asyncio.Task[list[float | None]]
    block: Block
    frame: int


class CorpusWorker:
    def __init__(
        self,
        node: VoidParameterServer,
        options: Word2VecOptions,
        request_class: type[messages.WindowsRequest],
    ) -> None:
        self._node, self._options, self._request_class = node, options, request_class
        self._workers = node.config.workers
        self._rank = self._workers if node.rank is None else node.rank
        self._sent: deque[_Sent] = deque()
        self._meter = _Meter(node)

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
                return await self._train(schedule, Place.from_data(place))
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
        settings = Settings.of(self._options, self._request_class is messages.CbowRequest)
        source = await asyncio.to_thread(CorpusSource, corpus, vocabulary)
        return Schedule(source, vocabulary.counts, settings, self._workers)

    async def _set_up(self, corpus: Corpus) -> Schedule:
        node, options = self._node, self._options
        vocabulary = await self._count(corpus)
        schedule = await self._schedule(corpus, vocabulary)
        await asyncio.to_thread(schedule.check_trains)
        await node.request(messages.CreateTables(vocabulary))
        if options.init is not None:
            count = await import_vectors(node, options.init, options.dimensions, vocabulary)
            logger.info("%s words start from their vectors in %s", f"{count:,}", options.init)
        await node.request(messages.OpenTables())
        return schedule

    async def _count(self, corpus: Corpus) -> Vocabulary:
        counter = WordCounter(corpus, self._options)
        while await asyncio.to_thread(counter.count_block):
            self._node.report(tokens=counter.tokens)
        vocabulary = await asyncio.to_thread(counter.vocabulary)
        logger.info("%s words in %s tokens", f"{len(vocabulary):,}", f"{counter.tokens:,}")
        return vocabulary

    async def _train(self, schedule: Schedule, place: Place) -> None:
        blocks = schedule.blocks(self._rank, place.first_open_block)
        coming = asyncio.create_task(asyncio.to_thread(next, blocks, None))
        self._meter.restart()
        try:
            while block := await coming:
                coming = asyncio.create_task(asyncio.to_thread(next, blocks, None))
                for frame in range(block.windows.frame_count):
                    if not place.has(block.number, frame):
                        await self._send(schedule, block, frame)
            while self._sent:
                await self._take_reply(schedule)
            self._meter.report()
        finally:
            unfinished = [coming, *(sent.losses for sent in self._sent)]
            self._sent.clear()
            for task in unfinished:
                task.cancel()
            await asyncio.gather(*unfinished, return_exceptions=True)

    async def _send(self, schedule: Schedule, block: Block, frame: int) -> None:
        oldest = self._sent[0].block if self._sent else block
        request = self._request_class(
            *block.windows.frame(frame),
            alpha=schedule.alpha(schedule.progress(block, frame)),
            seed=block.seed + frame,
            in_flight=schedule.frames_in_flight * self._workers,
            mark=Mark(self._rank, block.number, frame, oldest.number),
        )
        if len(self._sent) == schedule.frames_in_flight:
            await self._take_reply(schedule)
        losses = asyncio.create_task(self._node.request(Frame([request])))
        self._sent.append(_Sent(losses, block, frame))
        await asyncio.sleep(0)  # let it leave before the next frame is put together

    async def _take_reply(self, schedule: Schedule) -> None:
        sent = self._sent.popleft()
        (loss,) = await sent.losses
        if loss is None:
            return
        if not math.isfinite(loss):
            raise DriverError(f"the loss is {loss}: lower {setting('alpha')}")
        words = sent.block.words / sent.block.windows.frame_count
        self._meter.add(loss, words, schedule.progress(sent.block, sent.frame + 1))


class _Meter:
    """Publishes progress, and the loss and speed since its last report."""

    def __init__(self, node: VoidParameterServer) -> None:
        self._node = node
        self._now = asyncio.get_running_loop().time
        self._progress = 0.0
        self.restart()

    def restart(self) -> None:
        self._since, self._words, self._loss = self._now(), 0.0, 0.0

    def add(self, loss: float, words: float, progress: float) -> None:
        self._words += words
        self._loss += loss * words
        self._progress = progress
        if self._now() >= self._since + _REPORT_SECONDS:
            self.report()

    def report(self) -> None:
        if self._words and (seconds := self._now() - self._since):
            self._node.report(
                progress=self._progress,
                loss=self._loss / self._words,
                words_per_second=self._words / seconds,
            )
        self.restart()
