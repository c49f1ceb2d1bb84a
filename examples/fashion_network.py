"""The Fashion workload's network, optimizers and step, in plain NumPy."""

from itertools import pairwise

import fashion_data as data
import numpy as np


def initial_params(layers: tuple[int, ...], seed: int) -> dict[str, np.ndarray]:
    random = np.random.default_rng(seed)
    params = {}
    for layer, (inputs, outputs) in enumerate(pairwise(layers)):
        for name, shape in ((f"w{layer}", (inputs, outputs)), (f"b{layer}", outputs)):
            params[name] = (random.uniform(-1, 1, shape) / np.sqrt(inputs)).astype(np.float32)
    return params


def forward(params, pixels) -> list[np.ndarray]:
    """Each layer's input, and last the logits."""
    values, depth = [pixels], len(params) // 2
    for layer in range(depth):
        output = values[-1] @ params[f"w{layer}"] + params[f"b{layer}"]
        values.append(output if layer == depth - 1 else np.maximum(output, 0))
    return values


def loss_and_gradients(params, pixels, labels) -> tuple[float, dict[str, np.ndarray]]:
    *inputs, logits = forward(params, pixels)
    logits -= logits.max(axis=1, keepdims=True)
    logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))
    truth = np.arange(len(labels)), labels
    error = np.exp(logits)
    error[truth] -= 1
    error /= len(labels)
    gradients = {}
    for layer in reversed(range(len(inputs))):
        gradients[f"w{layer}"] = inputs[layer].T @ error
        gradients[f"b{layer}"] = error.sum(axis=0)
        if layer:
            error = error @ params[f"w{layer}"].T * (inputs[layer] > 0)
    return float(-logits[truth].mean()), gradients


class Adam:
    """`step` updates `params` in place, and uses the gradients as scratch space."""

    def __init__(self, params, rate: float = data.ADAM_RATE) -> None:
        self.params, self.rate = params, rate
        self.state = {"steps": np.array(0)}
        for name, array in params.items():
            self.state |= {f"{kind}/{name}": np.zeros_like(array) for kind in ("mean", "square")}

    def step(self, gradients, decay: float) -> None:
        self.state["steps"] += 1
        steps = int(self.state["steps"])
        # The moments are kept as plain decaying sums, and their factors folded into these two.
        unbias = ((1 - 0.999) / (1 - 0.999**steps)) ** 0.5
        rate = self.rate * decay * (1 - 0.9) / (1 - 0.9**steps) / unbias
        for name, scratch in gradients.items():
            mean, square = self.state[f"mean/{name}"], self.state[f"square/{name}"]
            mean *= 0.9
            mean += scratch
            square *= 0.999
            square += np.square(scratch, out=scratch)
            np.sqrt(square, out=scratch)
            scratch += 1e-8 / unbias
            np.divide(mean, scratch, out=scratch)
            scratch *= rate
            self.params[name] -= scratch


class Momentum:
    """SGD with momentum, used like `Adam`."""

    def __init__(self, params, rate: float = data.SGD_RATE) -> None:
        self.params, self.rate = params, rate
        self.state = {name: np.zeros_like(array) for name, array in params.items()}

    def step(self, gradients, decay: float) -> None:
        for name, scratch in gradients.items():
            velocity = self.state[name]
            velocity *= data.SGD_MOMENTUM
            velocity += scratch
            self.params[name] -= np.multiply(velocity, self.rate * decay, out=scratch)


OPTIMIZERS = {"adam": Adam, "sgd": Momentum}


class Training:
    """A network and its optimizer, for a run of `total_steps`."""

    def __init__(self, optimizer: str, total_steps: int, seed: int) -> None:
        self.params = initial_params(data.LAYERS, seed)
        self.optimizer = OPTIMIZERS[optimizer](self.params)
        self.total_steps = total_steps

    def step(self, step: int, rows: np.ndarray) -> float:
        """Train on these rows of the training images, and return their loss."""
        images, labels = data.load("train")
        loss, gradients = loss_and_gradients(self.params, data.pixels(images[rows]), labels[rows])
        self.optimizer.step(gradients, data.decay(step, self.total_steps))
        return loss

    def accuracy(self) -> float:
        images, labels = data.load("test")
        guesses = forward(self.params, data.pixels(images))[-1].argmax(axis=1)
        return float(np.mean(guesses == labels))
