"""ElasticLoader in jobs of real processes: who trains which sample, and how long that takes.

A step is a small network's, and then sleeps until its time is up, as if it waited for a GPU. The
model also has a cell for each sample of each epoch, from which a step takes 1.
"""

import contextlib
import logging
import multiprocessing
import os
import signal
import tempfile
import time
from collections import Counter
from pathlib import Path

import torch
from safetensors.numpy import load_file
from torch import nn

from benchmarks import harness
from benchmarks.harness import header, line, sized
from benchmarks.kernels import load_kernels
from voidps import VoidConfiguration
from voidps.blocking import ModelParameterServer
from voidps.torch import DistributedOptimizer, ElasticLoader

SAMPLES, BATCH, EPOCHS = sized(4003, 403), 8, 3
STEP_SECONDS = sized(0.02, 0.005)
PATIENCE = 300
EXACT = {"gradient_sharing": {"compression": "none", "scale": "sum"}}
DEFAULTS = {name: {name: {}} for name in ("streaming", "gradient_sharing", "averaging")}
HURRIED = {"averaging, round_timeout: 0.01": {"averaging": {"round_timeout": 0.01}}}


def serve(config, resume, pipe):
    """Its warnings are shown: a worker that is lost or held back explains a repeat."""
    with (
        ModelParameterServer(config, is_master=True, resume=resume) as master,
        contextlib.suppress(KeyboardInterrupt),  # leaving the block then writes a checkpoint
    ):
        pipe.send(master.address)
        master.finish()


def work(config, slowness, leaves_at, record):
    """Each line of `record` is a batch, noted before its step: the time, and the samples' cells."""
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    inputs = torch.randn(SAMPLES, 64)
    cells = nn.Embedding.from_pretrained(torch.zeros(EPOCHS * SAMPLES, 1), freeze=False)
    network = nn.Sequential(nn.Linear(64, 256), nn.Tanh(), nn.Linear(256, 64))
    groups = [{"params": cells.parameters(), "lr": 1}, {"params": network.parameters()}]
    model = nn.ModuleDict({"cells": cells, "network": network})
    with (
        DistributedOptimizer(torch.optim.SGD(groups, 0.01), model, config) as optimizer,
        record.open("w", buffering=1) as lines,
    ):
        loader = ElasticLoader(range(SAMPLES), optimizer, BATCH, epochs=EPOCHS, shuffle=True)
        for batch in loader:
            if loader.progress >= leaves_at:
                return
            # However short the job, it must not end before all its disturbances have come.
            time.sleep(loader.progress > 0.8 and record.with_name("disturbing").exists())
            began, places, x = time.monotonic(), loader.epoch * SAMPLES + batch, inputs[batch]
            optimizer.zero_grad()
            (cells(places).sum() + (network(x) - x).square().mean()).backward()
            time.sleep(max(began + slowness * STEP_SECONDS - time.monotonic(), 0))
            print(began, *places.tolist(), file=lines)
            optimizer.step()
        optimizer.finish()
        print(time.monotonic(), file=lines)


class Run:
    def __init__(self, drivers, workers):
        load_kernels(drivers)
        self._folder = tempfile.TemporaryDirectory()
        self.output = Path(self._folder.name, "run")
        self.config = VoidConfiguration(
            master="127.0.0.1:0", workers=workers, drivers=drivers, output=self.output
        )
        self.records, self.running = {}, []

    def __enter__(self):
        self.start_master(resume=False)
        return self

    def __exit__(self, *exception):
        for process in self.running[:]:
            self.end(process, signal.SIGKILL)
        self._folder.cleanup()

    def start_master(self, resume):
        ours, theirs = multiprocessing.Pipe()
        self.master = self._start(serve, self.config, resume, theirs)
        theirs.close()
        self.config = self.config.replace(master=ours.recv())

    def start_worker(self, rank, slowness, leaves_at=2):
        record = Path(self._folder.name, str(len(self.records)))
        record.touch()
        process = self._start(work, self.config.replace(rank=rank), slowness, leaves_at, record)
        self.records[process] = record
        return process

    def end(self, process, how):
        if process.is_alive():
            os.kill(process.pid, how)
        process.join()
        self.running.remove(process)

    def lines(self, process):
        return [text.split() for text in self.records[process].read_text().split("\n")[:-1]]

    def places(self, process):
        return [int(place) for _, *places in self.lines(process) for place in places]

    def counts(self):
        return Counter(place for process in self.records for place in self.places(process))

    def reach(self, part):
        self.until(lambda: len(self.counts()) >= part * EPOCHS * SAMPLES)

    def until(self, condition):
        give_up_at = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < give_up_at, "the job has stalled"
            assert not any(process.exitcode for process in self.running), "a process has failed"
            time.sleep(10 * STEP_SECONDS)

    def wait(self):
        for process in self.running:
            process.join(PATIENCE)
            assert process.exitcode == 0

    def _start(self, function, *arguments):
        # Forked, so that a joiner does not spend the job importing PyTorch.
        process = multiprocessing.get_context("fork").Process(target=function, args=arguments)
        process.start()
        self.running.append(process)
        return process


def churn(run):
    """Gives the workers, of which the first stays and the third leaves."""
    workers = [run.start_worker(0, 1), run.start_worker(1, 2), run.start_worker(2, 1.5, 0.15)]
    run.reach(0.1)
    workers.append(run.start_worker(3, 1))
    run.until(lambda: run.places(workers[3]) and not workers[2].is_alive())
    run.reach(0.5)
    run.end(run.master, signal.SIGKILL)
    run.start_master(resume=True)
    run.reach(0.7)
    return workers


def tabulate(disturb, *more_columns):
    header("driver", "samples by worker", "missed", "repeated", *more_columns, "in the model once")
    for name, drivers in (sized(DEFAULTS, {}) | {"exact": EXACT}).items():
        with Run(drivers, 3) as run:
            (disturbing := run.output.with_name("disturbing")).touch()
            more = disturb(run)
            disturbing.unlink()
            run.wait()
            counts, total = run.counts(), EPOCHS * SAMPLES
            cells = load_file(run.output / "model.safetensors")["cells.weight"]
            shares = ", ".join(str(len(run.places(process))) for process in run.records)
            once = f"{(cells == -1).sum()} of {total}" if drivers is EXACT else ""
            line(name, shares, total - len(counts), counts.total() - len(counts), *more(), once)


def once(options):
    def disturb(run):
        churn(run)
        return tuple

    tabulate(disturb)


def killed(options):
    def disturb(run):
        victim = churn(run)[0]
        run.end(victim, signal.SIGKILL)

        def others_repeated():
            counts, last = run.counts(), run.places(victim)
            while last and counts[last[-1]] > 1:
                counts[last.pop()] -= 1
            return [counts.total() - len(counts)]

        return others_repeated

    tabulate(disturb, "of those, not among the dead worker's last")


def stopped(options):
    def disturb(run):
        for part in (0.3, 0.6, None):
            workers = [run.start_worker(rank, slowness) for rank, slowness in enumerate((1, 2, 1))]
            if part is not None:
                run.reach(part)
                for process in (run.master, *workers):
                    run.end(process, signal.SIGINT)
                run.start_master(resume=True)
        return tuple

    tabulate(disturb)


def straggler(options):
    slowness = (2, 2, 2, 10)
    ideal = EPOCHS * -(-SAMPLES // BATCH) * STEP_SECONDS / sum(1 / each for each in slowness)
    header("driver", "samples by worker", "seconds", "ideal", "over")
    for name, drivers in (sized(DEFAULTS, {}) | HURRIED).items():
        with Run(drivers, len(slowness)) as run:
            workers = [run.start_worker(rank, each) for rank, each in enumerate(slowness)]
            run.wait()
            times = [float(words[0]) for process in workers for words in run.lines(process)]
            shares = ", ".join(str(len(run.places(process))) for process in workers)
        seconds = max(times) - min(times)
        line(name, shares, f"{seconds:.1f}", f"{ideal:.1f}", f"{seconds / ideal - 1:.1%}")


if __name__ == "__main__":
    torch.optim.SGD([torch.zeros(1)])  # the first optimizer imports much, so before any fork
    rows = {row.__name__: row for row in (once, killed, stopped, straggler)}
    harness.run_rows(harness.parser(__doc__), rows)
