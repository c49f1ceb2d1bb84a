"""The drivers. A shard holds every row of the tables, and its own share of their columns.

A frame's leader sends one `DotRequest` to all shards. Each contributes its partial dot products,
gets their sum back, and applies the same gradients to its own columns.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from voidps import (
    BaseTrainer,
    ConfigurationError,
    DotAggregation,
    DriverContext,
    DriverError,
    Frame,
    NodeRole,
    TrainingMessage,
    VoidConfiguration,
    VoidParameterServer,
)
from voidps.word2vec import messages
from voidps.word2vec.arrays import Floats
from voidps.word2vec.files import checks
from voidps.word2vec.files.export import export
from voidps.word2vec.messages import DotRequest, NearestRequest, WindowsRequest
from voidps.word2vec.options import Word2VecOptions
from voidps.word2vec.place import Place
from voidps.word2vec.settings import Settings
from voidps.word2vec.shard import similarity
from voidps.word2vec.vocabulary import Vocabulary

if TYPE_CHECKING:
    from voidps.word2vec.shard.loan import Loan
    from voidps.word2vec.shard.tables import Step, Tables
    from voidps.word2vec.worker import CorpusWorker

_Result = TypeVar("_Result")
_INLINE_PRODUCTS = 50_000_000  # multiplications, about 20 ms: more than that goes to a thread


class Word2VecTrainer(BaseTrainer):
    """What skip-gram and CBOW have in common: all but how a window is turned into predictions."""

    target_message_class: ClassVar[type[WindowsRequest]]
    message_classes = (
        DotRequest,
        NearestRequest,
        messages.CreateTables,
        messages.LendRows,
        messages.LendTables,
        messages.OpenTables,
        messages.PlaceReply,
        messages.PlaceRequest,
        messages.ReturnRows,
        messages.RowRequest,
        messages.VocabularyReply,
        messages.VocabularyRequest,
    )
    takes_frames = True
    Options = Word2VecOptions

    options: Word2VecOptions

    @property
    def _is_cbow(self) -> bool:
        return self.target_message_class is messages.CbowRequest

    def runs_on(self, role: NodeRole, holds_slice: bool) -> bool:
        return True  # for the checks and the loading in `init`; requests only reach shards

    def preflight(self, config: VoidConfiguration) -> None:
        checks.check_shards(self.options.dimensions, config)
        if self.options.corpus is not None or config.script is None:
            checks.open_corpus(self.options, config)
        checks.check_init(self.options)
        checks.check_output(self.options, config)

    async def init(self, context: DriverContext) -> None:
        await super().init(context)
        self._held: tuple[Vocabulary, Tables] | None = None
        self._loan: Loan | None = None
        self._is_open = False
        self._setting_up = ""  # the id of the worker that does
        self._places: defaultdict[int, Place] = defaultdict(Place)
        # An entry goes when the node drops its request, also if that failed on another shard.
        self._steps: WeakKeyDictionary[DotRequest, list[Step]] = WeakKeyDictionary()
        checks.check_shards(self.options.dimensions, context.configuration)
        if context.role is NodeRole.MASTER:
            checks.check_output(self.options, context.configuration)
        if context.shard_index is not None:
            await context.offload(_compile, self.options.hs)
        elif context.role is NodeRole.WORKER and context.rank is not None:
            await context.offload(_load_worker)

    async def work(self, node: VoidParameterServer) -> None:
        worker_class = await asyncio.to_thread(_load_worker)
        await worker_class(node, self.options, self._is_cbow).run()

    def result_files(self, config: VoidConfiguration) -> list[Path]:
        return self.options.results(config.output)

    async def export(self, node: VoidParameterServer) -> None:
        """Half-trained vectors must neither pass for a result nor replace an earlier one."""
        states = {worker["rank"]: worker["state"] for worker in node.stats["workers"]}
        if self.options.corpus is None:  # the script has its model, and saves it
            return
        paths = self.result_files(node.config)
        if not paths or "failed" in states.values():  # the job fails, and says why
            return
        for rank in range(node.config.workers):
            if states.get(rank) != "finished":
                raise DriverError(
                    f"{paths[0]} was not written: worker {rank} did not finish its share of the "
                    "corpus"
                )
        vocabulary = (await node.request(messages.VocabularyRequest())).vocabulary
        if vocabulary is None:
            raise DriverError("there are no vectors to write: training never began")
        await export(node, vocabulary, self.options, self._is_cbow, node.config.output)

    # Requests

    async def start_training(self, message: TrainingMessage | Frame) -> None:
        match message:
            case Frame(requests):
                self.pick_everywhere(self._dot_request(requests))
            case WindowsRequest():
                self.pick_everywhere(self._dot_request([message]))
            case messages.RowRequest(word):
                await self.finish_training(message, self._row(word))
            case _:
                self.pick_everywhere(message)

    async def pick_training(self, message: TrainingMessage) -> None:
        match message:
            case DotRequest(requests):
                steps = self._steps[message] = [self._tables.plan(each) for each in requests]
                dots = await self._compute(steps, lambda: self._tables.dots(steps))
                self.contribute(message, DotAggregation, dots)
            case NearestRequest(word):
                table, row = self._tables.arrays["syn0"], self._row(word)
                piece = await self.context.offload(similarity.partial_products, table, row)
                self.contribute(message, DotAggregation, piece)
            case messages.CreateTables(vocabulary):
                await self.context.offload(self._create_tables, vocabulary)
                await self.finish_training(message)
            case messages.OpenTables():
                self._is_open = self._held is not None
                await self.finish_training(message)
            case messages.LendTables():
                await self.context.offload(self._borrow, message)
                await self.finish_training(message)
            case messages.LendRows() | messages.ReturnRows():
                if self._loan is None:
                    raise DriverError("the lent tables are lost: this shard has been restarted")
                await self.finish_training(message, self._loan.exchange(message))
            case _ if self.context.shard_index != 0:  # one shard answers, so that answers agree
                await self.finish_training(message)
            case messages.PlaceRequest():
                await self.finish_training(message, self._place_reply(message))
            case messages.VocabularyRequest():
                known = self._vocabulary if self._is_open else None
                await self.finish_training(message, messages.VocabularyReply(known))

    async def aggregation_finished(self, total: DotAggregation) -> None:
        message = total.message
        reply: Any = None
        if isinstance(message, DotRequest):
            if (steps := self._steps.pop(message, None)) is None:
                raise DriverError("the tables that this frame was for have been replaced")
            reply = await self._compute(steps, lambda: self._update(message, steps, total.result))
        elif self.context.shard_index == 0:
            row = self._row(message.word)
            reply = similarity.nearest(total.result, row, message.count, self._vocabulary)
        await self.finish_training(message, reply)

    def join_replies(self, message: Any, replies: list[Any]) -> Any:
        if isinstance(message, messages.ReturnRows):
            return np.hstack(replies)
        reply = super().join_replies(message, replies)
        return reply[0] if isinstance(message, WindowsRequest) else reply

    # Checkpoints

    def save_state(self) -> dict[str, Any]:
        if self._held is None:
            return {}
        return {
            **self._vocabulary.to_data(),
            "settings": self._fixed_options(),
            "is_open": self._is_open,
            "places": {str(rank): place.to_data() for rank, place in self._places.items()},
        }

    def load_state(self, state: dict[str, Any]) -> None:
        if not state or self.context.shard_index is None:  # a master that shards have relieved
            return
        for key, value in self._fixed_options().items():
            if (began := state["settings"].get(key, value)) != value:
                raise ConfigurationError(f"`{key}` must stay {began} for the run to be resumed")
        self._create_tables(Vocabulary.from_data(state))
        self._is_open = state["is_open"]
        self._places.update((int(rank), Place.from_data(p)) for rank, p in state["places"].items())

    # The shard's own work

    @property
    def _vocabulary(self) -> Vocabulary:
        return self._created()[0]

    @property
    def _tables(self) -> "Tables":
        return self._loan.tables if self._loan else self._created()[1]

    def _created(self) -> "tuple[Vocabulary, Tables]":
        if self._held is None:
            raise DriverError("there are no vectors yet: the corpus has not been counted")
        return self._held

    def _create_tables(self, vocabulary: Vocabulary) -> None:
        from voidps.word2vec.shard.tables import Tables

        if self._held is not None:  # another worker began to set the tables up, and went
            if vocabulary.spellings != self._vocabulary.spellings:
                raise DriverError("the shards already hold the vocabulary of another corpus")
            return
        columns = self.context.my_slice(self.options.dimensions)
        settings = Settings.of(self.options, self._is_cbow)
        tables = Tables(vocabulary.counts, columns, settings, vocabulary.tree)
        for name, array in tables.arrays.items():
            self.context.storage.add(name, array, export=name == "syn0")
        self._held = vocabulary, tables

    def _borrow(self, terms: messages.LendTables) -> None:
        from voidps.word2vec.shard.loan import Loan

        if self._held is not None:
            raise DriverError("the shards already hold the tables of the job's own corpus")
        self._loan = None  # so that two are never in memory
        self._steps.clear()  # of an epoch that was broken off; their rows may be gone
        self._loan = Loan(terms, self.context.my_slice(terms.settings.dimensions))

    def _place_reply(self, request: messages.PlaceRequest) -> messages.PlaceReply:
        if request.workers != (ours := self.context.configuration.workers):
            raise DriverError(
                f"`workers` is {request.workers} for worker {request.rank}, and {ours} for shards"
            )
        if self._is_open:
            return messages.PlaceReply(self._places[request.rank].to_data())
        if all(peer.id != self._setting_up for peer in self.context.peers):
            self._setting_up = request.originator_id
        return messages.PlaceReply(None, sets_up=self._setting_up == request.originator_id)

    def _dot_request(self, requests: Sequence[TrainingMessage]) -> DotRequest:
        windows = [each for each in requests if isinstance(each, self.target_message_class)]
        if len(windows) < len(requests):
            raise DriverError(f"a frame may hold only {self.target_message_class.__name__}s")
        least = len(windows)  # they are all in flight together
        return DotRequest([replace(each, in_flight=max(each.in_flight, least)) for each in windows])

    async def _compute(self, steps: "list[Step]", work: Callable[[], _Result]) -> _Result:
        width = self._tables.arrays["syn0"].shape[1]
        if width * sum(step.dot_count for step in steps) > _INLINE_PRODUCTS:
            return await self.context.offload(work)
        return work()

    def _update(self, message: DotRequest, steps: "list[Step]", dots: Floats) -> list[float | None]:
        """Each request's loss, or None for one that had been trained before."""
        losses: list[float | None] = []
        for request, step in zip(message.requests, steps, strict=True):
            mark, own, dots = request.mark, dots[: step.dot_count], dots[step.dot_count :]
            if mark is not None and self._places[mark.rank].has(mark.block, mark.frame):
                losses.append(None)
                continue
            losses.append(self._tables.update(step, own))
            if mark is not None:
                self._places[mark.rank].add(mark)
        return losses

    def _row(self, word: str) -> int:
        if (row := self._vocabulary.row(word)) is None:
            raise DriverError(f"{word!r} is not among the {len(self._vocabulary):,} words")
        return row

    def _fixed_options(self) -> dict[str, Any]:
        """What decides the frames, and so the meaning of a `Place`. Files may move."""
        files = {"corpus", "vectors", "save_model", "from_model", "init", "keep_init_words"}
        settings = self.options.model_dump(mode="json", exclude=files)
        return settings | {"workers": self.context.configuration.workers}


class SkipGramTrainer(Word2VecTrainer):
    target_message_class = messages.SkipGramRequest


class CbowTrainer(Word2VecTrainer):
    target_message_class = messages.CbowRequest


def _compile(hs: bool) -> None:
    """Load numba and the kernels now, so that no request holds up the loop for it."""
    from voidps.word2vec.shard.tables import warm_up

    warm_up(hs)


def _load_worker() -> "type[CorpusWorker]":
    """Load numba, while the shards do."""
    from voidps.word2vec.text.lexicon import Lexicon
    from voidps.word2vec.worker import CorpusWorker

    Lexicon().ids(b"")
    return CorpusWorker
