"""What is trained. Every method gets the same first weights, batches and schedule."""

import gzip
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any

import torch
from torch import nn

from examples import fashion_data

DICTIONARY = "/usr/share/dictd/gcide.dict.dz"


@dataclass(frozen=True)
class Fashion:
    """Scored by accuracy on the test images, in percent."""

    network: str = "mlp"
    rule: str = "adam"
    workers: int = 4
    seed: int = 0

    @property
    def steps(self) -> int:
        return fashion_data.EPOCHS * fashion_data.steps_per_epoch(self.workers)

    def model(self) -> nn.Module:
        _fashion("train")  # before the fork
        torch.manual_seed(self.seed)
        return _small_cnn() if self.network == "cnn" else _perceptron()

    def optimizer(self, model: nn.Module) -> torch.optim.Optimizer:
        if self.rule == "sgd":
            return torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9, fused=True)
        return torch.optim.Adam(model.parameters(), lr=1e-3, fused=True)

    def batches(self, rank: int) -> Iterator[Any]:
        images, labels = _fashion("train")
        for _, _, rows in fashion_data.batches(rank, self.workers, seed=self.seed):
            yield images[rows] / 255, labels[rows]

    def loss(self, model: nn.Module, batch: Any) -> torch.Tensor:
        return nn.functional.cross_entropy(model(batch[0]), batch[1])

    @torch.no_grad()
    def score(self, model: nn.Module) -> float:
        images, labels = _fashion("test")
        guesses = torch.cat([model.eval()(part / 255).argmax(1) for part in images.split(500)])
        return 100 * (guesses == labels).double().mean().item()


@dataclass(frozen=True)
class LanguageModel:
    """distilgpt2 on Webster's dictionary of 1913. Scored by the loss on held-out text."""

    workers: int = 2
    seed: int = 0
    steps: int = 100
    batch_size: int = 2
    length: int = 32
    held_out: int = 128
    name: str = "distilbert/distilgpt2"

    def model(self) -> nn.Module:
        from transformers import AutoModelForCausalLM

        _passages(self.name, self.length)  # before the fork
        return AutoModelForCausalLM.from_pretrained(self.name)

    def optimizer(self, model: nn.Module) -> torch.optim.Optimizer:
        return torch.optim.AdamW(model.parameters(), lr=5e-5, fused=True)

    def batches(self, rank: int) -> Iterator[Any]:
        passages = _passages(self.name, self.length)[self.held_out :]
        order = torch.randperm(len(passages), generator=torch.Generator().manual_seed(self.seed))
        return iter(passages[order[rank :: self.workers]].split(self.batch_size)[: self.steps])

    def loss(self, model: nn.Module, batch: Any) -> torch.Tensor:
        return model(input_ids=batch, labels=batch).loss

    @torch.no_grad()
    def score(self, model: nn.Module) -> float:
        parts = _passages(self.name, self.length)[: self.held_out].split(16)
        return sum(self.loss(model.eval(), part).item() for part in parts) / len(parts)


Workload = Fashion | LanguageModel


def _perceptron() -> nn.Module:
    layers = [m for sizes in pairwise(fashion_data.LAYERS) for m in (nn.Linear(*sizes), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def _small_cnn() -> nn.Module:
    def block(inputs: int, outputs: int) -> list[nn.Module]:
        convolution = nn.Conv2d(inputs, outputs, 3, stride=2, padding=1, bias=False)
        return [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]

    image, classes = nn.Unflatten(1, (1, 28, 28)), nn.Linear(32 * 7 * 7, 10)
    return nn.Sequential(image, *block(1, 16), *block(16, 32), nn.Flatten(), classes)


@cache
def _fashion(split: str) -> tuple[torch.Tensor, torch.Tensor]:
    images, labels = fashion_data.load(split)
    return torch.tensor(images), torch.tensor(labels)


@cache
def _passages(name: str, length: int) -> torch.Tensor:
    """Passages of `length` tokens from the dictionary's second megabyte, shuffled."""
    from transformers import AutoTokenizer

    with gzip.open(DICTIONARY, "rt", encoding="latin-1") as file:
        text = " ".join(file.read(2_000_000)[1_000_000:].split())
    tokens = torch.tensor(AutoTokenizer.from_pretrained(name)(text, verbose=False).input_ids)
    passages = tokens.unfold(0, length, length)
    return passages[torch.randperm(len(passages), generator=torch.Generator().manual_seed(0))]
