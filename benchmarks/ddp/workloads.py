"""What is trained. Every method gets the same first weights, batches and schedule."""

import gzip
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, Protocol

import fashion_data
import fashion_model
import letters_data
import letters_model
import torch
from torch import nn

from benchmarks.harness import dictionary, require, sized


class Workload(Protocol):
    """A frozen dataclass, whose `repr` names its runs in the file of results."""

    workers: int
    seed: int
    steps: int
    batch_size: int

    def model(self) -> nn.Module:
        """It is called before the workers are forked, so it loads the data too."""

    def optimizer(self, model: nn.Module) -> torch.optim.Optimizer: ...

    def decay(self, step: int) -> float: ...

    def batches(self, rank: int) -> Iterator[Any]: ...

    def loss(self, model: nn.Module, batch: Any) -> torch.Tensor: ...

    def score(self, model: nn.Module) -> float: ...


@dataclass(frozen=True)
class Fashion:
    """Scored by accuracy on the test images, in percent."""

    network: str = "mlp"
    rule: str = "adam"
    workers: int = sized(4, 2)
    seed: int = 0

    batch_size = fashion_data.BATCH_SIZE

    @property
    def steps(self) -> int:
        return fashion_data.EPOCHS * fashion_data.steps_per_epoch(self.workers)

    def model(self) -> nn.Module:
        torch.manual_seed(self.seed)
        fashion_model.tensors("train", torch.device("cpu"))
        if self.network == "cnn":
            return fashion_model.small_cnn()
        return fashion_model.perceptron(sized(fashion_data.LAYERS, (784, 128, 10)))

    def optimizer(self, model: nn.Module) -> torch.optim.Optimizer:
        return fashion_model.optimizer(self.rule, model)

    def decay(self, step: int) -> float:
        return fashion_data.decay(step, self.steps)

    def batches(self, rank: int) -> Iterator[Any]:
        return (rows for _, _, rows in fashion_data.batches(rank, self.workers, seed=self.seed))

    def loss(self, model: nn.Module, batch: Any) -> torch.Tensor:
        return fashion_model.loss(model, batch)

    def score(self, model: nn.Module) -> float:
        return 100 * fashion_model.accuracy(model)


@dataclass(frozen=True)
class Letters:
    """A character transformer from scratch. Scored by the loss on held-out text."""

    workers: int = sized(4, 2)
    width: int = sized(letters_model.WIDTH, 16)
    steps: int = sized(letters_data.STEPS, 12)
    seed: int = 0

    batch_size = letters_data.BATCH_SIZE

    def model(self) -> nn.Module:
        _letters()
        return letters_model.Transformer(self.width, seed=self.seed)

    def optimizer(self, model: nn.Module) -> torch.optim.Optimizer:
        return letters_model.adam(model)

    def decay(self, step: int) -> float:
        return letters_data.decay(step, self.steps)

    def batches(self, rank: int) -> Iterator[Any]:
        batches = letters_data.batches(_letters()[0], rank, steps=self.steps, seed=self.seed)
        return (windows for _, windows in batches)

    def loss(self, model: nn.Module, batch: Any) -> torch.Tensor:
        return letters_model.loss(model, batch)

    def score(self, model: nn.Module) -> float:
        return letters_model.score(model, _letters()[1][: sized(None, 32)])


@dataclass(frozen=True)
class LanguageModel:
    """distilgpt2 on Webster's dictionary of 1913. Scored by the loss on held-out text."""

    workers: int = 2
    seed: int = 0
    steps: int = sized(100, 6)
    batch_size: int = 2
    length: int = 32
    held_out: int = sized(128, 16)
    name: str = os.environ.get("LANGUAGE_MODEL", "distilbert/distilgpt2")

    def model(self) -> nn.Module:
        require("transformers")
        from transformers import AutoModelForCausalLM

        _passages(self.name, self.length)
        return AutoModelForCausalLM.from_pretrained(self.name)

    def optimizer(self, model: nn.Module) -> torch.optim.Optimizer:
        return torch.optim.AdamW(model.parameters(), lr=5e-5, fused=True)

    def decay(self, step: int) -> float:
        return fashion_data.decay(step, self.steps)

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


_letters = cache(letters_data.load)


@cache
def _passages(name: str, length: int) -> torch.Tensor:
    """Passages of `length` tokens from the dictionary's second megabyte, shuffled."""
    from transformers import AutoTokenizer

    with gzip.open(dictionary("gcide"), "rt", encoding="latin-1") as file:
        text = " ".join(file.read(1_000_000 + sized(1_000_000, 20_000))[1_000_000:].split())
    tokens = torch.tensor(AutoTokenizer.from_pretrained(name)(text, verbose=False).input_ids)
    passages = tokens.unfold(0, length, length)
    return passages[torch.randperm(len(passages), generator=torch.Generator().manual_seed(0))]
