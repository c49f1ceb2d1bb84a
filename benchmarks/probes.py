"""Short jobs on real processes, for `benchmarks.release`. Each returns the seconds of one call.

They run under older packages too, so they use only names that the first release had.
"""

import time

import numpy as np

from benchmarks import wire
from benchmarks.ddp.job import Job, run
from benchmarks.ddp.methods import Voidps
from benchmarks.ddp.workloads import Fashion
from benchmarks.harness import sized
from benchmarks.job import run_job
from voidps.blocking import ModelParameterServer

TENSORS, LENGTH, WORKERS = 10, sized(100_000, 1000), 2
SHARING = Voidps("gradient_sharing")


def sharing():
    return _sync_seconds(SHARING, untimed=40, timed=800)


def exact():
    return _sync_seconds(Voidps("gradient_sharing", {"compression": "none"}), untimed=5, timed=60)


def averaging():
    return _sync_seconds(Voidps("averaging", {"frequency": 5}), untimed=10, timed=250)


def torch():
    return run(Job(SHARING, Fashion(), steps=sized(110, 6))).worst("seconds_a_step")


def request():
    return wire.run_pair(wire.Nodes, wire.SMALL)


def _sync_seconds(method, untimed, timed):
    method.prepare()
    settings = {"workers": WORKERS, "drivers": method.drivers}
    _, seconds = run_job(settings, _work, untimed, sized(timed, 10), start_method="fork")
    return np.mean(seconds)


def _work(config, untimed, timed):
    """The mean, because only some calls send. A step between two calls is one addition."""
    random, seconds = np.random.default_rng(config.rank), []
    params = {f"w{index}": np.zeros(LENGTH, np.float32) for index in range(TENSORS)}
    noise = random.standard_normal(2 * LENGTH, np.float32) / 1000
    with ModelParameterServer(config, params) as server:
        for _ in range(untimed + timed):
            for array in params.values():
                array += noise[random.integers(LENGTH) :][:LENGTH]
            start = time.perf_counter()
            server.sync()
            seconds.append(time.perf_counter() - start)
        server.finish()
    return np.mean(seconds[untimed:])
