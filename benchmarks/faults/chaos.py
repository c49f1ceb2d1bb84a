"""Random SIGKILLs, SIGSTOPs and cut links, on real processes in lossless mode.

Each process of a worker counts its steps in one cell and sums their numbers in another, so a loss
cannot hide behind a repeat. Two workers are never killed, and live through every fault.
"""

import contextlib
import logging
import multiprocessing
import os
import random
import signal
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from benchmarks.harness import sized
from benchmarks.network import has_namespaces, hosts
from voidps import VoidConfiguration
from voidps.blocking import ModelParameterServer

WORKERS, IMMORTAL = 4, 2
MAX_LIVES = 128
PATIENCE = 120
MASTER = WORKERS


class Job:
    def __init__(self, places, output, failure_timeout, processes):
        self.places, self.output, self.processes = places, output, processes
        self.config = VoidConfiguration(
            master=f"{places[MASTER].ip}:0",
            workers=WORKERS,
            output=output,
            insecure=True,
            failure_timeout=failure_timeout,
            checkpoint_every=5,
            drivers={"gradient_sharing": {"compression": "none", "scale": "sum"}},
        )
        # Without locks, which a killed process could leave taken.
        self.steps = processes.RawArray("q", MAX_LIVES)
        self.port, self.is_over = processes.RawValue("i"), processes.RawValue("b")
        self.running, self.life_of, self.lives = {}, {}, 0

    def __getstate__(self):
        return vars(self) | {"running": {}, "processes": None}

    def start(self, node):
        if node == MASTER:
            target, arguments = self._serve, ()
        else:
            self.life_of[node], self.lives = self.lives, self.lives + 1
            target, arguments = self._work, (node, self.life_of[node])
        self.running[node] = self.processes.Process(target=target, args=arguments)
        self.running[node].start()

    def wait_until_all_train(self):
        before = list(self.steps)
        wait_until(
            lambda: all(self.steps[life] > before[life] + 2 for life in self.life_of.values())
        )

    def _settle_in(self, node):
        logging.disable(logging.WARNING)
        self.places[node].enter()
        return self.config.replace(master=f"{self.places[MASTER].ip}:{self.port.value}")

    def _serve(self):
        config = self._settle_in(MASTER)
        with ModelParameterServer(config, is_master=True, resume=self.port.value > 0) as master:
            self.port.value = int(master.address.rpartition(":")[2])
            summary = master.finish()
        assert (summary["outcome"], summary["identical"]) == ("finished", True), summary

    def _work(self, rank, life):
        cells = np.zeros((MAX_LIVES, 2))
        with ModelParameterServer(self._settle_in(rank).replace(rank=rank), {"cells": cells}) as me:
            while not self.is_over.value:
                time.sleep(0.03)
                self.steps[life] += 1
                cells[life] += (1, self.steps[life])
                me.sync()
            me.finish()
        np.save(self.output / f"life-{life}.npy", cells)


@contextlib.contextmanager
def fault(job, kind, node):
    if kind == "SIGKILL":
        job.running[node].kill()
        job.running[node].join()
        yield
        job.start(node)
    elif kind == "SIGSTOP":
        os.kill(job.running[node].pid, signal.SIGSTOP)
        yield
        os.kill(job.running[node].pid, signal.SIGCONT)
    else:
        link = ["ip", "-n", job.places[node].namespace, "link", "set", job.places[node].interface]
        subprocess.run([*link, "down"], check=True)
        yield
        subprocess.run([*link, "up"], check=True)


def inflict(job, kinds, rng):
    done = Counter()
    while kinds:
        kind = kinds.pop()
        mortal = range(IMMORTAL if kind == "SIGKILL" else 0, WORKERS)
        faults = [(kind, rng.choice([MASTER, *mortal]))]
        if faults[0][1] != MASTER and kinds[-1:] == ["SIGKILL"] and rng.random() < 0.5:
            faults.append((kinds.pop(), MASTER))
        with contextlib.ExitStack() as ongoing:
            for kind, node in faults:
                done[f"{kind} of {'the master' if node == MASTER else 'a worker'}"] += 1
                with contextlib.ExitStack() as brief:
                    # A second fault ends at once, so that the master recovers during the first.
                    (ongoing if node == faults[0][1] else brief).enter_context(
                        fault(job, kind, node)
                    )
                time.sleep(rng.uniform(0, 0.75) * job.config.failure_timeout)
            time.sleep(rng.uniform(0, 0.75) * job.config.failure_timeout)
        job.wait_until_all_train()
    return done


def run(kinds, link, failure_timeout=2, seed=0, start_method="fork"):
    """Raises `AssertionError` unless the sums are exact and the copies identical."""
    with hosts(WORKERS + 1, link) as places, tempfile.TemporaryDirectory() as folder:
        job = Job(places, Path(folder), failure_timeout, multiprocessing.get_context(start_method))
        try:
            job.start(MASTER)
            wait_until(lambda: job.port.value)
            for rank in range(WORKERS):
                job.start(rank)
            job.wait_until_all_train()
            done = inflict(job, list(kinds), random.Random(seed))
            job.is_over.value = True
            for process in job.running.values():
                process.join(PATIENCE)
                assert process.exitcode == 0, f"a node ended with {process.exitcode}"
        finally:
            for process in job.running.values():
                process.kill()
        model = load_file(job.output / "model.safetensors")["cells"]
        for life, (count, total) in enumerate(model[: job.lives]):
            assert total == count * (count + 1) / 2, f"process {life} has gaps or repeats"
            if life in job.life_of.values():
                assert count == job.steps[life], f"process {life}: {count} of {job.steps[life]}"
                assert np.load(job.output / f"life-{life}.npy").tobytes() == model.tobytes()
        return done, int(model[:, 0].sum())


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the job does not go on"
        time.sleep(0.02)


def chaos(args):
    rng = random.Random(0)
    signals, cuts = sized((50, 10), (1, int(has_namespaces())))
    kinds = [rng.choice(["SIGKILL", "SIGSTOP"]) for _ in range(signals)] + ["cut link"] * cuts
    rng.shuffle(kinds)
    done, updates = run(kinds, "unshaped")
    print(f"{dict(sorted(done.items()))}\n{updates} updates: sums exact, copies identical")
