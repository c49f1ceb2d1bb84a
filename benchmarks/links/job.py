"""A job whose master is `voidps node`, and whose workers are forked and take orders between steps.

A step sleeps, as one on a GPU would, and adds noise to every weight. So the two cores that all
nodes share are not what is measured.
"""

import logging
import multiprocessing
import re
import secrets
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import yaml

from benchmarks.network import hosts
from voidps import VoidConfiguration
from voidps.blocking import ModelParameterServer

TENSORS = 25
_FORK = multiprocessing.get_context("fork")


@dataclass(frozen=True)
class Workload:
    parameters: int
    step_seconds: float
    state_arrays: int = 0
    """The optimizer's state, in times the model. Adam has 2."""


@dataclass(frozen=True)
class Reading:
    """A worker's figures. The lists hold all the moments so far."""

    time: float
    sent: int
    received: int
    steps: list[float]
    folds: list[float]
    terms: list[float]
    """When it first folded an entry of each master."""
    stats: dict

    def steps_a_second(self, earlier):
        return (len(self.steps) - len(earlier.steps)) / (self.time - earlier.time)


class Trainee:
    """The benchmark's handle on a worker. Its first reading comes by itself, once it has joined."""

    def __init__(self, *arguments):
        self._pipe, theirs = _FORK.Pipe()
        self.process = _FORK.Process(target=_work, args=(theirs, *arguments))
        self.process.start()
        theirs.close()

    def order(self, order):
        self._pipe.send(order)

    def reading(self) -> Reading:
        return self._pipe.recv()


def read_all(trainees, order="read"):
    for trainee in trainees:
        trainee.order(order)
    return [trainee.reading() for trainee in trainees]


class LinkedJob:
    def __init__(self, stack, folder, machines, workload, settings):
        self._stack, self._workload, self._file = stack, workload, folder / "job.yaml"
        self._master_host, *self._worker_hosts = machines
        (folder / "secret").write_text(secrets.token_hex(32))
        self._settings = settings | {"secret_file": "secret", "output": "run"}
        self._start_master(f"{self._master_host.ip}:0")

    def start_worker(self, rank, seed=0):
        """Workers with the same seed start from the same weights."""
        config = VoidConfiguration.from_yaml(self._file).replace(master=self._address, rank=rank)
        trainee = Trainee(config, self._worker_hosts[rank], self._workload, seed)
        self._stack.callback(trainee.process.join)
        self._stack.callback(trainee.process.kill)
        return trainee

    def restart_master(self):
        self._master.kill()
        self._master.wait()
        self._start_master(self._address, "--resume")

    def _start_master(self, address, *flags):
        self._file.write_text(yaml.safe_dump(self._settings | {"master": address}))
        command = [sys.executable, "-m", "voidps", "node", self._file, "--role", "master", *flags]
        master = subprocess.Popen(
            command, preexec_fn=self._master_host.enter, stderr=subprocess.PIPE, text=True
        )
        self._master = self._stack.enter_context(master)
        self._stack.callback(master.kill)
        printed = ""
        while not (found := re.search(r"listening at (\S+)", printed)):
            printed += master.stderr.readline() or sys.exit(f"the master failed:\n{printed}")
        self._address = found[1]


@contextmanager
def linked_job(driver, workload, workers, links):
    """`links` has the master's rate, and then one for each worker that may be started."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        machines = stack.enter_context(hosts(len(links), links[0], dict(enumerate(links))))
        settings = {"workers": workers, "drivers": {driver: {}}}
        yield LinkedJob(stack, folder, machines, workload, settings)


def _work(pipe, config, host, workload, seed):
    host.enter()
    logging.disable(logging.WARNING)
    length, steps, folds, terms = workload.parameters // TENSORS, [], [], {}
    first = np.random.default_rng(seed).standard_normal(length, np.float32)
    params = {f"w{index}": first + index for index in range(TENSORS)}
    random = np.random.default_rng([1, config.rank])
    noise = random.standard_normal(2 * length, np.float32) / 1000
    server = ModelParameterServer(config, params)
    server.add_updates_subscriber(lambda _: folds.append(time.monotonic()))
    if workload.state_arrays:
        state = {f"{k}/{name}": first for name in params for k in range(workload.state_arrays)}
        taken = []
        server.set_updater_state_provider(lambda: state)
        server.add_updater_params_subscriber(lambda arrays: taken.append(len(arrays)))

    def report():
        counters = psutil.net_io_counters(pernic=True, nowrap=False)[host.interface]
        traffic = counters.bytes_sent, counters.bytes_recv
        stats = server.stats | {"took_state": bool(workload.state_arrays and taken)}
        pipe.send(Reading(time.monotonic(), *traffic, steps, folds, [*terms.values()], stats))

    with server:
        report()
        while (order := pipe.poll() and pipe.recv()) != "finish":
            if order:
                report()
            time.sleep(workload.step_seconds)
            for array in params.values():
                array += noise[random.integers(length) :][:length]
            server.sync()
            steps.append(time.monotonic())
            terms.setdefault(server.driver.log_role.copy.position.term, steps[-1])
        report()
        server.finish()
        report()
