"""The Fashion workload's networks, optimizers and score, in PyTorch."""

from functools import cache
from itertools import pairwise

import fashion_data as data
import numpy as np
import torch
from torch import nn


def perceptron(widths: tuple[int, ...] = data.LAYERS) -> nn.Module:
    layers = [m for sizes in pairwise(widths) for m in (nn.Linear(*sizes), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def small_cnn() -> nn.Module:
    def block(inputs: int, outputs: int) -> list[nn.Module]:
        convolution = nn.Conv2d(inputs, outputs, 3, stride=2, padding=1, bias=False)
        return [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]

    image, classes = nn.Unflatten(1, (1, 28, 28)), nn.Linear(32 * 7 * 7, 10)
    return nn.Sequential(image, *block(1, 16), *block(16, 32), nn.Flatten(), classes)


def optimizer(name: str, model: nn.Module) -> torch.optim.Optimizer:
    """Adam or SGD at its first learning rate, which `fashion_data.decay` scales."""
    if name == "sgd":
        return torch.optim.SGD(model.parameters(), data.SGD_RATE, data.SGD_MOMENTUM, fused=True)
    return torch.optim.Adam(model.parameters(), data.ADAM_RATE, fused=True)


def loss(model: nn.Module, rows: np.ndarray) -> torch.Tensor:
    """The cross-entropy on these rows of the training images."""
    images, labels = tensors("train", next(model.parameters()).device)
    return nn.functional.cross_entropy(model(images[rows] / 255), labels[rows])


@torch.no_grad()
def accuracy(model: nn.Module) -> float:
    images, labels = tensors("test", next(model.parameters()).device)
    guesses = torch.cat([model.eval()(part / 255).argmax(1) for part in images.split(500)])
    return (guesses == labels).sum().item() / len(labels)


@cache
def tensors(split: str, device: torch.device) -> list[torch.Tensor]:
    return [torch.tensor(array, device=device) for array in data.load(split)]
