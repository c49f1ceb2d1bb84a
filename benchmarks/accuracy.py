"""The Fashion workload in NumPy: gradient sharing on real processes beside dense synchronous SGD.

python -m benchmarks.accuracy [--optimizer adam] [--workers 4] [--seeds 3]
"""

import argparse
import statistics

import numpy as np

from benchmarks.job import run_job
from examples import fashion_data as data
from examples import fashion_network as network
from voidps.blocking import ModelParameterServer

DDP_KILOBYTES_A_STEP = 12_851
UNCOUNTED_STEPS = 10


class Training:
    def __init__(self, optimizer, workers, seed):
        self.params = network.initial_params(data.LAYERS, seed)
        self.optimizer = network.OPTIMIZERS[optimizer](self.params)
        self.images, self.labels = data.load("train")
        self.total_steps = data.EPOCHS * data.steps_per_epoch(workers)

    def step(self, step, rows):
        pixels, labels = data.pixels(self.images[rows]), self.labels[rows]
        _, gradients = network.loss_and_gradients(self.params, pixels, labels)
        self.optimizer.step(gradients, data.decay(step, self.total_steps))

    def percent_right(self):
        images, labels = data.load("test")
        return 100 * network.accuracy(self.params, data.pixels(images), labels)


def train_dense(optimizer, workers, seed):
    """One process on the workers' joined batches, which is what averaging gradients computes."""
    training = Training(optimizer, workers, seed)
    shares = [data.batches(rank, workers, seed=seed) for rank in range(workers)]
    for step, batches in enumerate(zip(*shares, strict=True)):
        training.step(step, np.concatenate([rows for _, _, rows in batches]))
    return training.percent_right()


def traffic(server):
    return server.stats["bytes_sent"] + server.stats["bytes_received"]


def train_shared(config, optimizer, seed):
    """The accuracy, the kilobytes a step, and the kilobytes a step over the whole run."""
    training = Training(optimizer, config.workers, seed)
    with ModelParameterServer(config, training.params) as server:
        for step, _, rows in data.batches(server.rank, config.workers, seed=seed):
            if step == UNCOUNTED_STEPS:
                uncounted = traffic(server)
            training.step(step, rows)
            server.sync()
        a_step = (traffic(server) - uncounted) / (training.total_steps - UNCOUNTED_STEPS)
        server.finish()
        whole_run = traffic(server) / training.total_steps
    return training.percent_right(), a_step / 1000, whole_run / 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--optimizer", choices=network.OPTIMIZERS, default="adam")
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()

    print(f"{'seed':>6}{'dense %':>10}{'voidps %':>10}{'KB a step':>12}{'whole run':>12}")
    line, rows = "{:>6}{:10.2f}{:10.2f}{:12.2f}{:12.2f}".format, []
    for seed in range(args.seeds):
        _, workers = run_job({"workers": args.workers}, train_shared, args.optimizer, seed)
        rows.append([train_dense(args.optimizer, args.workers, seed), *np.mean(workers, axis=0)])
        print(line(seed, *rows[-1]), flush=True)
    dense, shared, a_step, whole_run = map(statistics.mean, zip(*rows, strict=True))
    print(line("mean", dense, shared, a_step, whole_run))
    print(f"accuracy against dense: {shared - dense:+.2f} points")
    if args.workers == 4:
        print(f"{DDP_KILOBYTES_A_STEP / a_step:.0f} times fewer bytes a step than DDP")


if __name__ == "__main__":
    main()
