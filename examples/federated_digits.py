"""Federated averaging: no worker sees all the digits, yet their average knows them all.

    voidps run configs/federated_digits.yaml

Each worker holds only its own labels, in a share of its own size, and that data never leaves it.
The network and the data are those of digits.py.
"""

import argparse

import numpy as np
from digits import BATCH, forward, new_network, split_digits, train_step

from voidps import VoidConfiguration
from voidps.blocking import ModelParameterServer


def uneven_share(labels, rank, workers):
    """The rows of one worker: a run of them, sorted by label. Later ranks get longer runs."""
    sizes = np.arange(workers) + workers
    ends = np.cumsum(sizes) * len(labels) // sizes.sum()
    return np.split(np.argsort(labels, kind="stable"), ends[:-1])[rank % workers]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=800)
    parser.add_argument("--rate", type=float, default=0.1)
    options = parser.parse_args()

    config = VoidConfiguration.from_env()
    (images, labels), (test_images, test_labels) = split_digits()
    params = new_network()

    with ModelParameterServer(config, params) as server:
        share = uneven_share(labels, server.rank, config.workers)
        print(f"{len(share)} images of the digits {np.unique(labels[share]).tolist()}")
        done, _ = server.start_position
        for step in range(done, options.steps):
            # Batches in proportion to the shares, so that the reported samples weigh the workers.
            size = max(1, round(BATCH * config.workers * len(share) / len(labels)))
            rows = np.random.default_rng([server.rank, step]).choice(share, size)
            loss = train_step(params, images[rows], labels[rows], options.rate)
            server.sync(samples=len(rows))
            server.report(loss=loss, progress=(step + 1) / options.steps)
        server.finish()

        if server.rank == 0:
            guesses = forward(params, test_images)[1].argmax(axis=1)
            print(f"test accuracy: {np.mean(guesses == test_labels):.1%}")


if __name__ == "__main__":
    main()
