import threading

import numpy as np

TRUTH = np.array([1.0, -2.0, 3.0])


class Linear:
    """Least squares by plain SGD. A batch is (x, y), or ((x1, x2), y) with x split by columns."""

    def __init__(self):
        self.w = np.zeros(3)
        self.threads = set()
        self.batches = 0

    def named_parameters(self):
        return {"w": self.w}

    def fit_batch(self, batch):
        if callable(batch):
            return batch(self)
        x, y = batch
        x = np.hstack(x) if isinstance(x, tuple) else x
        error = x @ self.w - y
        self.w -= 0.3 * error @ x / len(y)
        self.threads.add(threading.current_thread().name)
        self.batches += 1
        return np.mean(error**2)


def batches(count, seed=0):
    return [(x, x @ TRUTH) for x in np.random.default_rng(seed).normal(size=(count, 8, 3))]


def failing(model):
    model.w += 1000
    raise ZeroDivisionError("a bad batch")
