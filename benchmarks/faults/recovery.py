"""From a new master's start to an update of every worker in its log, at 1 M parameters."""

import logging
import multiprocessing
import statistics
import tempfile
import time

import numpy as np

from benchmarks.harness import sized
from benchmarks.job import START_METHOD
from voidps import VoidConfiguration
from voidps.blocking import ModelParameterServer

WORKERS, SIZE, RESTARTS = sized((3, 1_000_000, 3), (1, 10_000, 1))


def serve(config, resume, pipe):
    logging.disable(logging.WARNING)
    master, ranks = ModelParameterServer(config, is_master=True, resume=resume), set()

    def on_update(update):
        if update.rank not in ranks:
            ranks.add(update.rank)
            if len(ranks) == WORKERS:
                pipe.send(time.monotonic() - began)

    master.add_updates_subscriber(on_update)
    began = time.monotonic()
    with master:
        pipe.send(master.address)
        master.finish()


def work(config):
    logging.disable(logging.WARNING)
    params, step = {"w": np.zeros(SIZE, np.float32)}, np.random.default_rng().normal(size=SIZE)
    with ModelParameterServer(config, params) as server:
        for _ in range(5000):
            params["w"] += step
            server.sync()
            time.sleep(0.02)


def recovery(args):
    context, processes, seconds = multiprocessing.get_context(START_METHOD), [], []

    def start(target, *arguments):
        processes.append(context.Process(target=target, args=arguments))
        processes[-1].start()
        return processes[-1]

    with tempfile.TemporaryDirectory() as folder:
        config = VoidConfiguration(master="127.0.0.1:0", workers=WORKERS, output=folder)
        try:
            for restart in range(RESTARTS + 1):
                ours, theirs = context.Pipe()
                master = start(serve, config, restart > 0, theirs)
                theirs.close()
                config = config.replace(master=ours.recv())
                for _ in range(0 if restart else WORKERS):
                    start(work, config)
                seconds.append(ours.recv())
                time.sleep(sized(1, 0.2))
                master.kill()
                master.join()
        finally:
            for process in processes:
                process.kill()
                process.join()
    times = ", ".join(f"{each:.2f}" for each in seconds[1:])
    print(f"training again after {statistics.median(seconds[1:]):.2f} s ({times})")
