"""A NumPy network learns handwritten digits, each worker from its own share of them.

    voidps run configs/digits.yaml

The data is the UCI set "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak,
as scikit-learn ships it.
"""

import argparse
import itertools

import numpy as np
from sklearn.datasets import load_digits

from voidps import VoidConfiguration
from voidps.blocking import ModelParameterServer

WIDTHS = (64, 256, 256, 10)
LAYERS = len(WIDTHS) - 1
BATCH = 32


def split_digits():
    """Images and labels for training, and the fifth that is held out."""
    images, labels = load_digits(return_X_y=True)
    images = (images / 16).astype(np.float32)
    test, train = np.split(np.random.default_rng(0).permutation(len(labels)), [len(labels) // 5])
    return (images[train], labels[train]), (images[test], labels[test])


def new_network():
    rng = np.random.default_rng(0)
    params = {}
    for layer, (inputs, outputs) in enumerate(itertools.pairwise(WIDTHS)):
        params[f"w{layer}"] = rng.normal(0, (2 / inputs) ** 0.5, (inputs, outputs)).astype("f4")
        params[f"b{layer}"] = np.zeros(outputs, "f4")
    return params


def forward(params, images):
    """The input of every layer, and the scores."""
    values = [images]
    for layer in range(LAYERS):
        output = values[-1] @ params[f"w{layer}"] + params[f"b{layer}"]
        values.append(np.maximum(output, 0) if layer < LAYERS - 1 else output)
    return values[:-1], values[-1]


def train_step(params, images, labels, rate):
    inputs, scores = forward(params, images)
    scores -= scores.max(axis=1, keepdims=True)
    log_odds = scores - np.log(np.exp(scores).sum(axis=1, keepdims=True))
    error = (np.exp(log_odds) - np.eye(WIDTHS[-1], dtype="f4")[labels]) / len(labels)
    for layer in reversed(range(LAYERS)):
        error_below = (error @ params[f"w{layer}"].T) * (inputs[layer] > 0)
        params[f"w{layer}"] -= rate * (inputs[layer].T @ error)
        params[f"b{layer}"] -= rate * error.sum(axis=0)
        error = error_below
    return float(-log_odds[np.arange(len(labels)), labels].mean())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--rate", type=float, default=0.1)
    options = parser.parse_args()

    config = VoidConfiguration.from_env()
    (images, labels), (test_images, test_labels) = split_digits()
    params = new_network()

    with ModelParameterServer(config, params) as server:
        share = np.arange(server.rank % config.workers, len(labels), config.workers)
        batches = -(-len(share) // BATCH)
        steps = options.epochs * batches
        # The batch and the rate follow from the step alone, so a restart picks up where it was.
        done, _ = server.start_position
        for step in range(done, steps):
            epoch, batch = divmod(step, batches)
            order = np.random.default_rng([server.rank, epoch]).permutation(share)
            rows = order[batch * BATCH : (batch + 1) * BATCH]
            loss = train_step(params, images[rows], labels[rows], options.rate * (1 - step / steps))
            server.sync(samples=len(rows), iteration=step + 1, epoch=epoch)
            server.report(loss=loss, progress=(step + 1) / steps)
        server.finish()

        if server.rank == 0:
            guesses = forward(params, test_images)[1].argmax(axis=1)
            print(f"test accuracy: {np.mean(guesses == test_labels):.1%}")


if __name__ == "__main__":
    main()
