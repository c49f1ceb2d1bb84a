"""Training a script's tables on shards: lend them, send an epoch's frames, and take them back."""

import asyncio
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import AsyncExitStack, suppress

import numpy as np

from voidps import (
    JobFinishedError,
    NodeRole,
    PeerLostError,
    VoidConfiguration,
    VoidParameterServer,
)
from voidps.word2vec.arrays import Floats
from voidps.word2vec.files.checks import check_shards
from voidps.word2vec.files.model_file import row_blocks
from voidps.word2vec.messages import LendRows, LendTables, ReturnRows
from voidps.word2vec.options import Word2VecOptions
from voidps.word2vec.place import Place
from voidps.word2vec.sending import FrameSender
from voidps.word2vec.text.schedule import Schedule, Trained
from voidps.word2vec.text.sources import Source

_POLL_SECONDS = 0.1

_Outcome = tuple[Trained, dict[str, Floats]]


class Lender:
    """The worker of the job `config`, or else of one with `shards` shards on this machine.

    Its node has a loop on a thread of its own, and so stays in touch while the caller is busy.
    """

    def __init__(
        self, source: Source, terms: LendTables, shards: int, config: VoidConfiguration | None
    ) -> None:
        driver = "cbow" if terms.settings.cbow else "skipgram"
        self._has_own_job = config is None
        # The loan brings the real settings. These `dimensions` only pass the driver's check.
        self._config = config or VoidConfiguration(
            master="127.0.0.1:0", shards=shards, drivers={driver: {"dimensions": shards}}
        )
        _check_job(self._config, driver, terms.settings.dimensions)
        self._terms = terms
        self._schedule = Schedule(source, terms.counts, terms.settings, workers=1)
        self._own_job, self._membership = AsyncExitStack(), AsyncExitStack()
        self._worker: VoidParameterServer | None = None
        self._shards: list[subprocess.Popen[bytes]] = []
        self._closing = asyncio.Event()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._serve, name="voidps-loop", daemon=True)
        self._thread.start()

    def train(self, epoch: int, tables: dict[str, Floats]) -> _Outcome:
        """What the epoch came to, and the tables as it left them."""
        running = asyncio.run_coroutine_threadsafe(self._watch(epoch, tables), self._loop)
        try:
            return running.result()
        finally:
            running.cancel()

    def close(self) -> None:
        """A given job goes on, and can serve the script's next call."""
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()

    def _serve(self) -> None:
        with suppress(JobFinishedError), asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._hold_nodes())

    async def _hold_nodes(self) -> None:
        async with self._own_job:
            async with self._membership:
                await self._closing.wait()
            # A master that is left without an error would wait for its shards to save their state.
            raise JobFinishedError("the script is done with its shards")

    async def _watch(self, epoch: int, tables: dict[str, Floats]) -> _Outcome:
        """The nodes would wait a while for a dead shard, which nobody here starts again."""
        training = asyncio.create_task(self._train(epoch, tables))
        try:
            while not (await asyncio.wait([training], timeout=_POLL_SECONDS))[0]:
                for rank, shard in enumerate(self._shards):
                    if (code := shard.poll()) is not None:
                        raise PeerLostError(f"shard {rank} exited with {code}")
            return training.result()
        finally:
            training.cancel()
            await asyncio.gather(training, return_exceptions=True)

    async def _train(self, epoch: int, tables: dict[str, Floats]) -> _Outcome:
        node = self._worker = self._worker or await self._join()
        await node.request(self._terms)
        for name, rows in _parts(tables):
            await node.request(LendRows(name, rows.start, tables[name][rows]))
        done = await FrameSender(node, self._schedule).send(self._schedule.epoch(0, epoch), Place())
        trained = {name: np.empty_like(table) for name, table in tables.items()}
        for name, rows in _parts(tables):
            trained[name][rows] = await node.request(ReturnRows(name, rows.start, rows.stop))
        return done, trained

    async def _join(self) -> VoidParameterServer:
        config = self._config
        if self._has_own_job:
            master = VoidParameterServer(config, NodeRole.MASTER)
            await self._own_job.enter_async_context(master)
            config = config.replace(master=master.address)
            self._shards = [self._start_shard(config.replace(rank=n)) for n in range(config.shards)]
        worker = VoidParameterServer(config, NodeRole.WORKER)
        return await self._membership.enter_async_context(worker)

    def _start_shard(self, config: VoidConfiguration) -> "subprocess.Popen[bytes]":
        # -P keeps the working directory's files from shadowing installed modules.
        command = [sys.executable, "-P", "-m", "voidps.word2vec.local.own_shard"]
        variables = os.environ | config.to_env()
        # In a session of its own, so that Ctrl-C reaches only the script.
        shard = subprocess.Popen(
            command, env=variables, stdin=subprocess.PIPE, start_new_session=True
        )
        return self._own_job.enter_context(shard)


def _check_job(config: VoidConfiguration, driver: str, dimensions: int) -> None:
    if driver not in config.drivers:
        raise config.error_at("drivers", cause=f"should have {driver}, which this model trains")
    if config.driver_options(driver, Word2VecOptions).corpus is not None:
        raise config.error_at(
            "drivers", driver, "corpus", cause="should be left out: the script brings the sentences"
        )
    if config.workers != 1:
        raise config.error_at("workers", cause="should be 1: one script holds the whole model")
    check_shards(dimensions, config)


def _parts(tables: dict[str, Floats]) -> Iterator[tuple[str, slice]]:
    for name, table in tables.items():
        yield from ((name, rows) for rows in row_blocks(*table.shape))
