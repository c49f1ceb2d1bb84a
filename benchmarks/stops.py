"""Letters under each driver: uninterrupted, stopped 10 times, and with all killed 3 times.

Nodes are real processes that get real signals, such as `voidps run` sends them on Ctrl-C. They
are forked, so that PyTorch is imported once instead of for each worker and each start.
"""

import asyncio
import functools
import logging
import multiprocessing
import os
import signal
import tempfile
import time

import letters_data
import letters_model
import numpy as np
import torch

from benchmarks import harness
from benchmarks.harness import header, line, sized
from benchmarks.kernels import load_kernels
from voidps import NodeRole, VoidConfiguration, VoidParameterServer
from voidps.launch.host import host_node
from voidps.torch import DistributedOptimizer

WORKERS, STEPS, WIDTH = sized((4, letters_data.STEPS, letters_model.WIDTH), (1, 60, 4))
STOPS, KILLS, SEEDS = sized((10, 3, 3), (1, 1, 1))
CHECKPOINT_SECONDS = sized(5, 0.05)
SAMPLED = 512
FORK = multiprocessing.get_context("fork")
load_text = functools.cache(letters_data.load)


def shared(*shape):
    return np.frombuffer(FORK.RawArray("d", int(np.prod(shape)))).reshape(shape)


class Trail:
    """What each worker held after each step, by which its next process judges its start."""

    def __init__(self):
        self.reached, self.loss = shared(WORKERS), shared(1)
        self.weights = shared(WORKERS, STEPS + 1, SAMPLED)
        self.moments = shared(WORKERS, STEPS + 1)
        self.starts, self.exact_starts, self.most_ahead, self.redone = shared(4, WORKERS)

    def note(self, rank, step, model, adam):
        self.weights[rank, step], self.moments[rank, step] = self._sample(model, adam)
        self.reached[rank] = step

    def judge(self, rank, position, model, adam):
        if reached := int(self.reached[rank]):
            weights, moments = self._sample(model, adam)
            nearest = np.linalg.norm(self.weights[rank, : reached + 2] - weights, axis=1).argmin()
            self.starts[rank] += 1
            # The step in which a stop was taken raises before it is noted.
            is_same = position > reached or moments == self.moments[rank, position]
            counted = adam.state[model.head.weight].get("step", 0)
            self.exact_starts[rank] += is_same and counted == position
            self.most_ahead[rank] = max(self.most_ahead[rank], min(position, reached) - nearest)
            self.redone[rank] += max(reached - position, 0)
        self.note(rank, position, model, adam)

    @staticmethod
    def _sample(model, adam):
        weights = torch.cat([each.detach().flatten() for each in model.parameters()]).numpy()
        moments = adam.state[model.head.weight].get("exp_avg", torch.zeros(1))
        return weights[np.linspace(0, weights.size - 1, SAMPLED, dtype=int)], moments.sum().item()


def serve(config, resume, pipe):
    logging.disable(logging.WARNING)
    asyncio.run(host_node(VoidParameterServer(config, NodeRole.MASTER, resume=resume), pipe.send))


def work(config, seed, data, trail):
    logging.disable(logging.WARNING)
    model, (text, held_out) = letters_model.Transformer(WIDTH, seed=seed), data
    with DistributedOptimizer(letters_model.adam(model), model, config) as optimizer:
        scheduler = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: letters_data.decay(step, STEPS)
        )
        optimizer.fast_forward(scheduler)
        rank, (done, _) = config.rank, optimizer.server.start_position
        trail.judge(rank, done, model, optimizer)
        for step, windows in letters_data.batches(text, rank, steps=STEPS, seed=seed, start=done):
            optimizer.zero_grad()
            letters_model.loss(model, windows).backward()
            optimizer.step(samples=len(windows), iteration=step + 1)
            scheduler.step()
            trail.note(rank, step + 1, model, optimizer)
        optimizer.finish()
    if rank == 0:
        trail.loss[0] = letters_model.score(model, held_out[: sized(None, 8)])


def ctrl_c(master, workers):
    for process in (master, *workers):
        process.terminate()


def power_cut(master, workers):
    for number in (signal.SIGSTOP, signal.SIGKILL):  # so that none outlives another
        for process in (master, *workers):
            os.kill(process.pid, number)


def run(driver, seed, data, times=0, interrupt=None):
    trail = Trail()
    with tempfile.TemporaryDirectory() as folder:
        config = VoidConfiguration(
            master="127.0.0.1:0", workers=WORKERS, output=folder, drivers={driver: {}}
        )
        if interrupt is power_cut:
            config = config.replace(checkpoint_every=CHECKPOINT_SECONDS)
        for life in range(times + 1):
            ours, theirs = FORK.Pipe()
            nodes = [FORK.Process(target=serve, args=(config, life > 0, theirs))]
            nodes[0].start()
            theirs.close()
            try:
                address = ours.recv()
                for rank in range(WORKERS):
                    arguments = config.replace(master=address, rank=rank), seed, data, trail
                    nodes.append(FORK.Process(target=work, args=arguments))
                    nodes[-1].start()
                if life < times:
                    _wait_for(trail, life, STEPS * (life + 1) // (times + 1), nodes)
                    interrupt(nodes[0], nodes[1:])
                for node in nodes:
                    node.join()
            finally:
                for node in nodes:
                    node.kill()
    if not trail.loss[0]:
        raise RuntimeError("the job did not finish")
    return trail


def _wait_for(trail, life, step, nodes):
    while trail.starts.min() < life or trail.reached.mean() < step or not trail.reached.all():
        if not all(node.is_alive() for node in nodes):
            raise RuntimeError("a node has ended before it could be interrupted")
        time.sleep(0.002)


def row(driver):
    def measure(options):
        data = load_text()
        letters_model.adam(letters_model.Transformer(WIDTH))  # its imports take seconds
        load_kernels({driver: {}})
        starts = "Starts with Adam's own state", "Position ahead by, steps", "Steps done again"
        header(driver, "Loss", *starts)
        for name, times, how in (("stopped", STOPS, ctrl_c), ("killed", KILLS, power_cut)):
            trail = run(driver, 0, data, times, how)
            exact = f"{trail.exact_starts.sum():.0f} of {trail.starts.sum():.0f}"
            figures = f"{trail.most_ahead.max():.0f}", f"{trail.redone.mean():.0f}"
            line(f"{name} {times} times", f"{trail.loss[0]:.3f}", exact, *figures)
        losses = [run(driver, seed, data).loss[0] for seed in range(options.seeds)]
        line("uninterrupted, by seed", ", ".join(f"{loss:.3f}" for loss in losses), "", "", "")

    return measure


if __name__ == "__main__":
    torch.set_num_threads(1)
    parser = harness.parser(__doc__)
    parser.add_argument("--seeds", type=int, default=SEEDS, help="uninterrupted runs")
    harness.run_rows(parser, {d: row(d) for d in ("streaming", "gradient_sharing", "averaging")})
