"""Keeping the shards supplied with frames."""

import asyncio
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from voidps import Frame, VoidParameterServer
from voidps.word2vec.messages import CbowRequest, SkipGramRequest
from voidps.word2vec.place import Mark, Place
from voidps.word2vec.text.schedule import Block, Schedule, Trained

_REPORT_SECONDS = 0.5


@dataclass(frozen=True)
class _Sent:
    losses: asyncio.Task[list[float | None]]
    block: Block
    frame: int
    words: int
    pairs: int


class FrameSender:
    """For one pass over some blocks. It publishes progress, and the recent loss and speed."""

    def __init__(
        self, node: VoidParameterServer, schedule: Schedule, rank: int | None = None
    ) -> None:
        """With a `rank`, the shards keep that worker's place."""
        self._node, self._schedule, self._rank = node, schedule, rank
        self._sent: deque[_Sent] = deque()
        self._now = asyncio.get_running_loop().time
        self._total, self._recent, self._since = Trained(), Trained(), self._now()

    async def send(self, blocks: Iterator[Block], place: Place) -> Trained:
        """Have each frame trained, unless `place` has it."""
        coming = asyncio.create_task(asyncio.to_thread(next, blocks, None))
        try:
            while block := await coming:
                coming = asyncio.create_task(asyncio.to_thread(next, blocks, None))
                for frame in range(block.windows.frame_count):
                    if not place.has(block.number, frame):
                        await self._send(block, frame)
            while self._sent:
                await self._take_reply()
            self._report()
            return self._total
        finally:
            unfinished = [coming, *(sent.losses for sent in self._sent)]
            for task in unfinished:
                task.cancel()
            await asyncio.gather(*unfinished, return_exceptions=True)

    async def _send(self, block: Block, frame: int) -> None:
        schedule, rank = self._schedule, self._rank
        oldest = self._sent[0].block if self._sent else block
        request = (CbowRequest if schedule.settings.cbow else SkipGramRequest)(
            *block.windows.frame(frame),
            alpha=schedule.alpha(schedule.progress(block, frame)),
            seed=block.seed + frame,
            in_flight=schedule.frames_in_flight * schedule.workers,
            mark=None if rank is None else Mark(rank, block.number, frame, oldest.number),
        )
        if len(self._sent) == schedule.frames_in_flight:
            await self._take_reply()
        losses = asyncio.create_task(self._node.request(Frame([request])))
        self._sent.append(_Sent(losses, block, frame, len(request.words), len(request.contexts)))
        await asyncio.sleep(0)  # let it leave before the next frame is put together

    async def _take_reply(self) -> None:
        sent = self._sent.popleft()
        (loss,) = await sent.losses
        if loss is None:
            return
        trained = self._schedule.trained(sent.block, sent.frame, sent.words, sent.pairs, loss)
        self._total += trained
        self._recent += trained
        if self._now() >= self._since + _REPORT_SECONDS:
            self._report()

    def _report(self) -> None:
        recent, seconds = self._recent, self._now() - self._since
        if recent.predictions and seconds:
            self._node.report(
                progress=recent.progress,
                loss=recent.loss / recent.predictions,
                words_per_second=recent.tokens / seconds,
            )
        self._recent, self._since = Trained(), self._now()
