"""The master is killed and its folder deleted. A master with no files then adopts the run.

Each worker counts its steps in one cell and sums their numbers in another, so a loss cannot hide
behind a repeat.
"""

import logging
import multiprocessing
import shutil
import signal
import tempfile
import time
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from benchmarks.harness import header, line, sized
from benchmarks.job import START_METHOD
from voidps import VoidConfiguration
from voidps.blocking import ModelParameterServer

STEPS, FAILURE_TIMEOUT = sized((400, 10), (40, 2))
PATIENCE = 120
# Options, workers, and what a step is multiplied by to undo the driver's mean. Streaming weighs
# several workers by their recent work, so only one worker's sum can be known beforehand.
EXACT = {
    "gradient_sharing": ({"compression": "none", "scale": "sum"}, sized(4, 2), 1),
    "averaging": ({"frequency": 5, "round_timeout": None}, sized(4, 2), sized(4, 2)),
    "streaming": ({"bits": 32}, 1, 1),
}


def serve(config, adopt, pipe):
    logging.disable(logging.WARNING)
    with ModelParameterServer(config, is_master=True, adopt=adopt) as master:
        pipe.send(master.address)
        while not adopt and master.total_steps < config.workers * STEPS // 4:
            time.sleep(0.005)
        pipe.send(None)
        pipe.send(master.finish())


def work(config, factor, is_killed):
    logging.disable(logging.WARNING)
    cells = np.zeros((config.workers, 2))
    with ModelParameterServer(config, {"cells": cells}) as me:
        for step in range(1, STEPS + 1):
            time.sleep(0.01)
            while step == STEPS and not is_killed.value:
                time.sleep(0.01)
            cells[config.rank] += (factor, factor * step)
            me.sync()
        me.finish()


class Processes:
    def __init__(self):
        self.context, self.started = multiprocessing.get_context(START_METHOD), []

    def start(self, target, *arguments):
        self.started.append(self.context.Process(target=target, args=arguments))
        self.started[-1].start()

    def start_master(self, config, adopt):
        """Gives a function that waits for what the master says next."""
        ours, theirs = self.context.Pipe()
        self.start(serve, config, adopt, theirs)
        theirs.close()

        def hear():
            assert ours.poll(PATIENCE), "the job does not go on"
            return ours.recv()

        return hear


def run(driver, folder, processes):
    options, workers, factor = EXACT[driver]
    config = VoidConfiguration(
        master="127.0.0.1:0",
        workers=workers,
        output=folder / "master",
        failure_timeout=FAILURE_TIMEOUT,
        drivers={driver: options},
    )
    is_killed = processes.context.RawValue("b")
    hear = processes.start_master(config, adopt=False)
    config, first = config.replace(master=hear()), processes.started[0]
    for rank in range(workers):
        processes.start(
            work, config.replace(rank=rank, output=folder / str(rank)), factor, is_killed
        )
    hear()
    first.kill()
    first.join()
    assert first.exitcode == -signal.SIGKILL
    shutil.rmtree(config.output)
    is_killed.value = True
    hear = processes.start_master(config, adopt=True)
    *_, summary = hear(), hear(), hear()
    assert (summary["outcome"], summary["identical"]) == ("finished", True), summary
    cells = load_file(config.output / "model.safetensors")["cells"]
    assert cells.tolist() == [[STEPS, STEPS * (STEPS + 1) / 2]] * workers, cells
    recovered = summary["master"]["recovered"]
    return workers, recovered["from"], recovered["updates"], int(cells[:, 0].sum())


def adoption(args):
    header("driver", "workers", "copy from", "at update", "steps in the model", "sums")
    for driver in EXACT:
        processes = Processes()
        with tempfile.TemporaryDirectory() as folder:
            try:
                line(driver, *run(driver, Path(folder), processes), "exact")
            finally:
                for process in processes.started:
                    process.kill()
                    process.join()
