"""Optimizers that keep weights in their state, and those that take two steps for one batch."""

import copy
import re
from functools import partial
from itertools import cycle
from pathlib import Path

import pytest
import torch
from torch import nn, optim

from tests.torch_integration.jobs import (
    DRIVERS,
    Job,
    assert_same,
    network,
    regression_loss,
    weights,
)
from voidps.torch import DistributedOptimizer, ModuleAdapter
from voidps.torch.anchors import anchor_keys

PAGE = (Path(__file__).parents[2] / "docs" / "pytorch-recipes.md").read_text()


class Elementwise(optim.Optimizer):
    def __init__(self, parameters, lr=0.2, weight_decay=0):
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})

    def step(self, closure=None):
        loss = closure() if closure else None
        for group in self.param_groups:
            for p in group["params"]:
                gradient = p.grad + group["weight_decay"] * p.data
                p.data.copy_(self.new(p.data, group["lr"] * gradient, self.state[p]))
        return loss


class DualAveraging(Elementwise):
    def new(self, p, change, state):
        state["sum"] = state.get("sum", 0) + change
        return state.setdefault("start", p.clone()) - state["sum"]


class ScheduleFree(Elementwise):
    def new(self, p, change, state):
        state["count"] = state.get("count", 0) + 1
        fast, mean = (state.setdefault(key, p.clone()) for key in ("fast", "mean"))
        return fast.sub_(change).lerp(mean.lerp_(fast, 2 / (1 + state["count"])), 0.5)


class FollowTheLeader(Elementwise):
    def new(self, p, change, state):
        state["sum"] = state.get("sum", 0) + change
        return -state["sum"]


class Momentum(Elementwise):
    def new(self, p, change, state):
        state["velocity"] = 0.9 * state.get("velocity", 0) - change
        return p + state["velocity"]


class OnTheSphere(Elementwise):
    def new(self, p, change, state):
        return (p - change) / (p - change).norm()


class Lookahead(optim.Optimizer):
    def __init__(self, inner, period=5):
        super().__init__(inner.param_groups, {})
        self.inner, self.period, self.steps = inner, period, 0

    def step(self, closure=None):
        loss, self.steps = self.inner.step(closure), self.steps + 1
        for p in self.param_groups[0]["params"] if self.steps % self.period == 0 else ():
            p.data.copy_(self.state[p].setdefault("slow", p.data.clone()).lerp_(p.data, 0.5))
        return loss


class NeedsMore(DualAveraging):
    def __init__(self, parameters, model):
        super().__init__(parameters)


REBUILDERS = {
    DualAveraging: {"start"},
    ScheduleFree: {"fast", "mean"},
    FollowTheLeader: {"voidps_offset"},
    lambda parameters: Lookahead(optim.SGD(parameters, 0.2)): {"slow"},
}
OTHERS = [
    optim.AdamW,
    OnTheSphere,
    lambda parameters: Momentum(parameters, lr=1, weight_decay=0.1),
    lambda parameters: NeedsMore(parameters, None),
]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_the_trial_finds_the_anchors_and_leaves_the_optimizer_alone(dtype):
    for make in (*REBUILDERS, *OTHERS):
        optimizer = make([nn.Parameter(torch.zeros(3, dtype=dtype))])
        assert anchor_keys(optimizer) == REBUILDERS.get(make, set())
        assert not optimizer.state


def fit_half(model, optimizer, half, steps):
    def closure():
        optimizer.zero_grad()
        (loss := (model[0][half] - 1).square().sum() / 2).backward()
        return loss

    for _ in range(steps):
        optimizer.step(closure)


@pytest.mark.parametrize(("make", "driver"), list(zip(REBUILDERS, cycle(DRIVERS))))
def test_the_others_progress_is_not_undone(tmp_path, device, driver, make):
    """Each worker has data for one half of the weights."""

    def work(config):
        model = nn.ParameterList([torch.zeros(2, 8, device=device)])
        with DistributedOptimizer(make(model.parameters()), model, config) as optimizer:
            fit_half(model, optimizer, config.rank, 120)
            optimizer.finish()
        return model[0].min().item()

    with Job(tmp_path, 2, DRIVERS[driver]) as job:
        assert min(job.run(work)) > 0.85


def test_an_adapters_optimizer_follows_the_arrays(device):
    model = nn.Linear(1, 1, bias=False, device=device)
    adapter = ModuleAdapter(model, DualAveraging(model.parameters()), nn.functional.mse_loss)
    idle = torch.zeros(1, 1), torch.zeros(1, 1)
    adapter.fit_batch(idle)
    adapter.named_parameters()["weight"][...] = 3
    for each in (adapter.clone(), adapter):
        each.fit_batch(idle)
        assert each.module.weight.item() == pytest.approx(3)


def test_an_old_state_follows_a_model_that_has_moved_on(tmp_path):
    model = nn.ParameterList([torch.zeros(2, 8)])
    plain = DualAveraging(model.parameters())
    with (
        Job(tmp_path / "first") as job,
        DistributedOptimizer(plain, model, job.config()) as wrapped,
    ):
        fit_half(model, wrapped, 0, 3)
        old = copy.deepcopy(plain.state_dict())
    model[0].data[1] = 5
    with Job(tmp_path / "next") as job, DistributedOptimizer(plain, model, job.config()) as wrapped:
        wrapped.load_state_dict(old)
        fit_half(model, wrapped, 0, 1)
    torch.testing.assert_close(model[0].data, torch.tensor([[1 - 0.8**4], [5]]).expand(2, 8))


class SharpnessAware(optim.Optimizer):
    """It has the usual interface: a step uphill, and the real step from where that one began."""

    def __init__(self, parameters, base, rho=0.05, **settings):
        super().__init__(parameters, {"rho": rho, **settings})
        self.base_optimizer = base(self.param_groups, **settings)

    def first_step(self, zero_grad=False):
        parameters = self.param_groups[0]["params"]
        length = torch.stack([p.grad.norm() for p in parameters]).norm()
        for p in parameters:
            self.state[p]["origin"] = p.data.clone()
            p.data += self.defaults["rho"] / length * p.grad
        self.zero_grad()

    def second_step(self, zero_grad=False):
        for p in self.param_groups[0]["params"]:
            p.data = self.state[p]["origin"]
        self.base_optimizer.step()
        self.zero_grad()


@pytest.mark.parametrize("driver", DRIVERS)
def test_the_manuals_recipe_for_two_steps(tmp_path, driver):
    recipe = next(code for code in re.findall(r"```python\n(.*?)```", PAGE, re.S) if "SAM" in code)

    def work(config):
        model = network()
        names = {
            "torch": torch,
            "SAM": SharpnessAware,
            "DistributedOptimizer": partial(DistributedOptimizer, config=config),
            "model": model,
            "batches": range(100 * config.rank, 100 * config.rank + 40),
            "loss_of": partial(regression_loss, model),
        }
        exec(recipe, names)
        assert names["optimizer"].server.stats["steps"] == 40
        return model

    with Job(tmp_path, 2, DRIVERS[driver]) as job:
        first, second = job.run(work)
    assert_same(weights(first), weights(second))
    assert regression_loss(first, 999) < 0.2 * regression_loss(network(), 999)
