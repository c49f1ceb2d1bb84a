"""Small corpora with known structure, and whole jobs on the in-memory network."""

import asyncio
import contextlib
import random
from dataclasses import dataclass

import numpy as np

from voidps.config import VoidConfiguration
from voidps.node import NodeRole, VoidParameterServer
from voidps.transport import MemoryNetwork
from voidps.word2vec import WordVectors
from voidps.word2vec.files.corpus import Corpus
from voidps.word2vec.options import Word2VecOptions
from voidps.word2vec.settings import Settings
from voidps.word2vec.text.counting import WordCounter
from voidps.word2vec.text.schedule import Schedule
from voidps.word2vec.text.sources import CorpusSource

TOPICS, TOPIC_WORDS = "abcd", 10
SMALL = {"dimensions": 13, "sample": 0, "epochs": 2}


def topical_text(lines=300, length=12):
    """Each line draws its words, such as `c7`, from one topic."""
    chance = random.Random(0)
    return "".join(
        " ".join(f"{topic}{chance.randrange(TOPIC_WORDS)}" for _ in range(length)) + "\n"
        for topic in chance.choices(TOPICS, k=lines)
    )


def share_with_a_neighbour_on_topic(words, vectors):
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    closest = (units @ units.T - 2 * np.eye(len(words))).argmax(axis=1)
    return np.mean([word[0] == words[other][0] for word, other in zip(words, closest, strict=True)])


def prepare(path, workers=1, **options):
    options = Word2VecOptions(corpus=path, **{"min_count": 1, "sample": 0, "epochs": 1} | options)
    corpus = Corpus(path, options.encoding)
    corpus.check()
    vocabulary, _ = WordCounter(corpus, options).count_all()
    settings = Settings.of(options, cbow=False)
    plan = Schedule(CorpusSource(corpus, vocabulary), vocabulary.counts, settings, workers)
    plan.check_trains()
    return vocabulary, plan


def configure(corpus, driver="skipgram", options=None, **settings):
    options = {"corpus": corpus, **SMALL, **(options or {})}
    return VoidConfiguration(drivers={driver: options}, **settings)


@dataclass
class Job:
    config: VoidConfiguration
    network: MemoryNetwork
    master: VoidParameterServer
    shards: list[VoidParameterServer]
    summary: dict | None = None

    def worker(self, rank=0, observer=False, **changes):
        config = self.config.replace(rank=rank, **changes)
        transport = self.network.transport("observer" if observer else f"worker{rank}")
        return VoidParameterServer(config, NodeRole.WORKER, transport=transport, observer=observer)

    async def run_worker(self, rank=0):
        async with self.worker(rank) as node:
            await node.run_worker()

    async def run(self):
        await asyncio.gather(*map(self.run_worker, range(self.config.workers)))
        self.summary = await self.master.finish()
        return self.summary

    async def until_trained(self, requests):
        while sum(node.stats["steps"] for node in self.holders) < requests:
            await asyncio.sleep(0.005)

    @property
    def holders(self):
        return self.shards or [self.master]

    def table(self, name="syn0"):
        return np.hstack([node.storage[name] for node in self.holders])


@contextlib.asynccontextmanager
async def serving(config, *, resume=False, supervised=False, **conditions):
    """The master and the shards, entered. Workers are the test's to start."""
    network = MemoryNetwork(**conditions)
    async with contextlib.AsyncExitStack() as stack:

        async def enter(role, host, rank=None, **more):
            transport = network.transport(host)
            node = VoidParameterServer(
                config.replace(rank=rank), role, transport=transport, resume=resume, **more
            )
            return await stack.enter_async_context(node)

        master = await enter(NodeRole.MASTER, "master", supervised=supervised)
        shards = [await enter(NodeRole.SHARD, f"shard{i}", i) for i in range(config.shards)]
        yield Job(config, network, master, shards)


@contextlib.asynccontextmanager
async def trained(config):
    """A job whose one worker has trained and not yet finished, so that the shards still serve."""
    async with serving(config) as job, job.worker() as node:
        await WordVectors(node).train()
        yield job, node
