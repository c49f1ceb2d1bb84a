"""Relays are killed, frozen and cut off, on real processes with exact settings.

Relay 1 stands behind relay 0, and each has two workers. A worker counts its steps in one cell and
sums their numbers in another, so a loss cannot hide behind a repeat. Streaming weighs workers by
their recent work, so its sum can be known only if one worker moves the model: the last, whose parts
pass both relays. The others take steps that change nothing.
"""

import asyncio
import contextlib
import logging
import multiprocessing
import random
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from benchmarks.faults.chaos import PATIENCE, fault, wait_until
from benchmarks.harness import header, line, sized
from benchmarks.network import has_namespaces, hosts
from voidps import NodeRole, VoidConfiguration, VoidParameterServer
from voidps.blocking import ModelParameterServer

RELAYS, WORKERS = 2, 4
MASTER = RELAYS  # the hosts are the relays', the master's, and then the workers'
KINDS = "SIGKILL", "SIGSTOP", "cut link", "cut uplink"
EXACT = {
    "gradient_sharing": ({"compression": "none", "scale": "sum"}, range(WORKERS)),
    "streaming": ({"bits": 32}, [WORKERS - 1]),
}
_AT_MASTER, _UNLINKED = -1, -2


def relay_of(rank):
    return rank * RELAYS // WORKERS


class Job:
    def __init__(self, driver, places, output, failure_timeout, processes):
        self.places, self.output, self.processes = places, output, processes
        options, self.movers = EXACT[driver]
        self.config = VoidConfiguration(
            workers=WORKERS,
            output=output,
            insecure=True,
            failure_timeout=failure_timeout,
            drivers={driver: options},
        )
        # Without locks, which a killed process could leave taken.
        self.ports = processes.RawArray("i", RELAYS + 1)
        self.moves = processes.RawArray("q", WORKERS)
        self.logged = processes.RawArray("q", WORKERS)
        self.linked_to = processes.RawArray("i", [_UNLINKED] * (WORKERS + RELAYS))
        """As the master sees the workers, and then the relays."""
        self.has_begun, self.is_over = processes.RawValue("b"), processes.RawValue("b")
        self.running = {}

    def start(self, node):
        target = self._relay if node < MASTER else self._serve if node == MASTER else self._work
        self.running[node] = self.processes.Process(target=target, args=(node,))
        self.running[node].start()

    def wait_until_all_are_in_place(self):
        places = [*map(relay_of, range(WORKERS)), *range(_AT_MASTER, RELAYS - 1)]
        wait_until(lambda: list(self.linked_to) == places)
        self._wait_until_logged(range(WORKERS))

    def wait_until_its_workers_do_without(self, relay):
        ranks = [rank for rank in range(WORKERS) if relay_of(rank) == relay]
        wait_until(lambda: all(self.linked_to[rank] not in (relay, _UNLINKED) for rank in ranks))
        self._wait_until_logged(ranks)

    def _wait_until_logged(self, ranks):
        before = list(self.logged)
        wait_until(lambda: all(self.logged[rank] > before[rank] + 2 for rank in ranks))

    def _address(self, node):
        return f"{self.places[node].ip}:{self.ports[node]}"

    def _settle_in(self, node):
        logging.disable(logging.WARNING)
        self.places[node].enter()
        return self.config.replace(master=self._address(MASTER))

    def _serve(self, node):
        with ModelParameterServer(self._settle_in(node), is_master=True) as master:
            self.ports[node] = int(master.address.rpartition(":")[2])
            while not self.is_over.value:
                time.sleep(0.05)
                stats = master.stats
                for row in stats["workers"]:
                    self.logged[row["rank"]] = row["steps"]
                    self.linked_to[row["rank"]] = _linked_to(row)
                for row in stats.get("relays", ()):
                    self.linked_to[WORKERS + row["rank"]] = _linked_to(row)
            summary = master.finish()
        assert (summary["outcome"], summary["identical"]) == ("finished", True), summary

    def _relay(self, node):
        parent = self._address(node - 1) if node else None
        config = self._settle_in(node).replace(relay=self._address(node), parent=parent, rank=node)

        async def serve():
            async with VoidParameterServer(config, NodeRole.RELAY) as relay:
                self.ports[node] = int(relay.address.rpartition(":")[2])
                await relay.finish()

        asyncio.run(serve())

    def _work(self, node):
        rank, cells = node - MASTER - 1, np.zeros((WORKERS, 2))
        config = self._settle_in(node).replace(rank=rank, relay=self._address(relay_of(rank)))
        with ModelParameterServer(config, {"cells": cells}) as me:
            while not self.is_over.value:
                time.sleep(0.03)
                if self.has_begun.value and rank in self.movers:
                    self.moves[rank] += 1
                    cells[rank] += (1, self.moves[rank])
                me.sync()
            me.finish()
        np.save(self.output / f"copy-{rank}.npy", cells)


def _linked_to(row):
    if row["state"] not in ("training", "serving"):
        return _UNLINKED
    return _AT_MASTER if row.get("relay") is None else row["relay"]


@contextlib.contextmanager
def _cut_uplink(job, relay):
    """Its workers still reach it, and it reaches nobody above it."""
    route = ["ip", "-n", job.places[relay].namespace, "route"]
    above = [job.places[node].ip for node in (*range(relay), MASTER)]
    for ip in above:
        subprocess.run([*route, "add", "blackhole", ip], check=True)
    yield
    for ip in above:
        subprocess.run([*route, "delete", "blackhole", ip], check=True)


def inflict(job, faults, rng):
    """A lasting fault goes on until the relay's workers train elsewhere."""
    for kind, relay, is_lasting in faults:
        with _cut_uplink(job, relay) if kind == "cut uplink" else fault(job, kind, relay):
            if is_lasting:
                job.wait_until_its_workers_do_without(relay)
            else:
                time.sleep(rng.uniform(0, 1.25) * job.config.failure_timeout)
        job.wait_until_all_are_in_place()


def run(driver, faults, link, failure_timeout=2, seed=0):
    """The steps in the model. Raises `AssertionError` unless every copy has exactly these."""
    with hosts(RELAYS + 1 + WORKERS, link) as places, tempfile.TemporaryDirectory() as folder:
        processes = multiprocessing.get_context("fork")
        job = Job(driver, places, Path(folder), failure_timeout, processes)
        try:
            for node in (MASTER, *range(RELAYS)):
                job.start(node)
                wait_until(lambda node=node: job.ports[node])
            for rank in range(WORKERS):
                job.start(MASTER + 1 + rank)
            job.wait_until_all_are_in_place()
            job.has_begun.value = True
            inflict(job, faults, random.Random(seed))
            job.is_over.value = True
            for node, process in job.running.items():
                process.join(PATIENCE)
                assert process.exitcode == 0, f"node {node} ended with {process.exitcode}"
        finally:
            for process in job.running.values():
                process.kill()
        model = load_file(job.output / "model.safetensors")["cells"]
        expected = [[moves, moves * (moves + 1) / 2] for moves in job.moves]
        assert model.tolist() == expected, f"the model has {model.tolist()} for {expected}"
        for rank in range(WORKERS):
            assert np.load(job.output / f"copy-{rank}.npy").tobytes() == model.tobytes()
        return sum(job.moves)


def relays(options):
    rng = random.Random(options.seed)
    kinds = sized(list(KINDS) * 5, [*KINDS[:2], *KINDS[3:] * has_namespaces()])
    header("Driver", *KINDS, "Until the workers had moved", "Steps in the model", "Sums")
    for driver in sized(EXACT, ["streaming"]):
        # Each kind is lasting and brief in turn.
        turns = ((kind, sum(divmod(index, len(KINDS))) % 2) for index, kind in enumerate(kinds))
        faults = [(kind, rng.randrange(RELAYS), turn == 0) for kind, turn in turns]
        rng.shuffle(faults)
        steps = run(driver, faults, "unshaped", seed=options.seed)
        counts, lasting = Counter(kinds), sum(is_lasting for *_, is_lasting in faults)
        line(driver, *(counts[kind] for kind in KINDS), lasting, steps, "exact")
