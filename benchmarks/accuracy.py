"""The Fashion workload in NumPy: gradient sharing beside dense synchronous training."""

import fashion_data as data
import numpy as np
from fashion_network import OPTIMIZERS, Training

from benchmarks import harness
from benchmarks.harness import header, line, sized
from benchmarks.job import run_job
from voidps.blocking import ModelParameterServer

WORKERS = sized(4, 2)
UNCOUNTED_STEPS = 10


def new_training(optimizer, workers, seed):
    return Training(optimizer, data.EPOCHS * data.steps_per_epoch(workers), seed)


def train_dense(optimizer, workers, seed):
    """One process on the workers' joined batches, which is what averaging gradients computes."""
    training = new_training(optimizer, workers, seed)
    shares = [data.batches(rank, workers, seed=seed) for rank in range(workers)]
    for step, batches in enumerate(zip(*shares, strict=True)):
        training.step(step, np.concatenate([rows for _, _, rows in batches]))
    return 100 * training.accuracy()


def traffic(server):
    return server.stats["bytes_sent"] + server.stats["bytes_received"]


def train_shared(config, optimizer, seed):
    """The accuracy, the kilobytes a step, and the kilobytes a step over the whole run."""
    training = new_training(optimizer, config.workers, seed)
    with ModelParameterServer(config, training.params) as server:
        for step, _, rows in data.batches(server.rank, config.workers, seed=seed):
            if step == UNCOUNTED_STEPS:
                uncounted = traffic(server)
            training.step(step, rows)
            server.sync(samples=len(rows))
        a_step = (traffic(server) - uncounted) / (training.total_steps - UNCOUNTED_STEPS)
        server.finish()
        whole_run = traffic(server) / training.total_steps
    return 100 * training.accuracy(), a_step / 1000, whole_run / 1000


def accuracy(args):
    header("Seed", "Dense, %", "voidps, %", "KB a step", "KB a step, whole run")
    runs = []
    for seed in range(args.seeds):
        _, workers = run_job({"workers": args.workers}, train_shared, args.optimizer, seed)
        runs.append([train_dense(args.optimizer, args.workers, seed), *np.mean(workers, axis=0)])
        line(seed, *(f"{figure:.2f}" for figure in runs[-1]))
    line("mean", *(f"{figure:.2f}" for figure in np.mean(runs, axis=0)))


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--optimizer", choices=OPTIMIZERS, default="adam")
    parser.add_argument("--workers", type=int, default=WORKERS)
    parser.add_argument("--seeds", type=int, default=sized(3, 1))
    harness.run_rows(parser, {"accuracy": accuracy})


if __name__ == "__main__":
    main()
