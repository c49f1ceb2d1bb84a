"""The Fashion workload's data, sizes and schedule, shared by the examples and the benchmarks.

Fashion-MNIST is by Zalando Research, under the MIT licence. On Debian and Ubuntu it is the package
`dataset-fashion-mnist`; elsewhere, put its four .gz files in a folder and set FASHION_MNIST to it.
"""

import gzip
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np

LAYERS = (784, 1024, 256, 10)
BATCH_SIZE = 64
EPOCHS = 3
ADAM_RATE = 1e-3
SGD_RATE, SGD_MOMENTUM = 0.05, 0.9


@cache
def load(split: str) -> tuple[np.ndarray, np.ndarray]:
    """The "train" or "test" images, as rows of 784 bytes, and their int64 labels."""
    prefix = {"train": "train", "test": "t10k"}[split]
    images = _read(f"{prefix}-images-idx3-ubyte.gz", header=16).reshape(-1, LAYERS[0])
    return images, _read(f"{prefix}-labels-idx1-ubyte.gz", header=8).astype(np.int64)


def pixels(images: np.ndarray) -> np.ndarray:
    """Bytes as float32 between 0 and 1."""
    return images / np.float32(255)


def steps_per_epoch(workers: int) -> int:
    return len(load("train")[1]) // (workers * BATCH_SIZE)


def batches(
    rank: int, workers: int, *, epochs: int = EPOCHS, seed: int = 0, start: int = 0
) -> Iterator[tuple[int, int, np.ndarray]]:
    """One worker's (step, epoch, rows), from step `start` on. Steps run on through the epochs."""
    steps = steps_per_epoch(workers)
    for epoch in range(start // steps, epochs):
        order = np.random.default_rng([seed, epoch]).permutation(len(load("train")[1]))
        mine = order[rank % workers :: workers][: steps * BATCH_SIZE].reshape(steps, BATCH_SIZE)
        for step in range(max(start, epoch * steps), (epoch + 1) * steps):
            yield step, epoch, mine[step % steps]


def decay(step: int, total_steps: int) -> float:
    """The learning rate's factor, which falls linearly from 1 to 0.02."""
    return 1 - 0.98 * min(step / total_steps, 1)


def _read(name: str, header: int) -> np.ndarray:
    path = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"), name)
    if not path.exists():
        raise SystemExit(
            f"{path} is missing: install dataset-fashion-mnist, or set FASHION_MNIST to its folder"
        )
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)
