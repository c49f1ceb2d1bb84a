"""What scripts do to a module after it was wrapped."""

import copy
import pickle
import threading

import pytest
import torch
from safetensors.torch import load_file
from torch import nn, optim
from torch.nn.utils import parametrizations, prune

from tests.torch_integration.jobs import DRIVERS, Job, assert_same, network, train, weights
from voidps import ConfigurationError
from voidps.torch import DistributedOptimizer


def wrap(model, config, **options):
    return DistributedOptimizer(optim.SGD(model.parameters(), lr=0.05), model, config, **options)


def layers():
    model = nn.Sequential(*(nn.Linear(4, 4, bias=False) for _ in range(4)))
    model[3].weight = model[2].weight
    model.register_buffer("later", None)
    model.register_buffer("table", torch.zeros(2))
    return model


def fresh():
    return nn.Parameter(torch.zeros(4, 4))


CHANGES = {
    r"'0\.weight'.* left.*0\.weight_mask.* came": lambda m: prune.identity(m[0], "weight"),
    r"'1\.weight'.* left.*original": lambda m: parametrizations.weight_norm(m[1]),
    r"'0\.bias'\] came": lambda m: setattr(m[0], "bias", nn.Parameter(torch.zeros(4))),
    r"'later'\] came": lambda m: setattr(m, "later", torch.zeros(1)),
    r"'4\.weight'\] came": lambda m: m.append(nn.Linear(4, 4, bias=False)),
    r"'table'\] left": lambda m: delattr(m, "table"),
    r"changed '0\.weight'": lambda m: m[0].load_state_dict({"weight": fresh()}, assign=True),
    r"'[01]\.weight'\] were tied": lambda m: setattr(m[1], "weight", m[0].weight),
    r"'2\.weight'\] came": lambda m: setattr(m[2], "weight", fresh()),
    r"'0\.weight', '1\.weight'\] were tied": lambda m: setattr(m[1].weight, "data", m[0].weight),
    r"'table' was torch\.float32 \(2,\).*\(3,\)": lambda m: setattr(m, "table", torch.zeros(3)),
    r"'table' was torch\.float32.*float64": lambda m: m.double(),
}


@pytest.mark.parametrize("cause", CHANGES)
def test_a_change_of_the_tensors_is_named_at_the_next_step(tmp_path, cause):
    model = layers()
    with (
        Job(tmp_path) as job,
        pytest.raises(ConfigurationError, match=cause + ".*before wrapping"),
        wrap(model, job.config()) as optimizer,
    ):
        train(model, optimizer, 1)
        CHANGES[cause](model)
        optimizer.step()
        pytest.fail("the step went through")


def test_what_is_not_saved_may_come_and_go(tmp_path):
    model = layers()
    with Job(tmp_path) as job, wrap(model, job.config()) as optimizer:
        model.register_buffer("cache", torch.zeros(1), persistent=False)
        model.append(nn.Identity())
        model[3].weight = model[2].weight
        train(model, optimizer, 2)
        assert optimizer.server.total_steps == 2


def test_pruning_later_works_with_masks_that_were_there(tmp_path, device):
    both_have_pruned = threading.Barrier(2, timeout=60)

    def work(config):
        model = network().to(device)
        prune.identity(model[0], "weight")
        with wrap(model, config) as optimizer:
            train(model, optimizer, 3, config.rank)
            scores = torch.arange(64.0, device=device).view(16, 4) * (-1) ** config.rank + 100
            prune.l1_unstructured(model[0], "weight", 0.5, importance_scores=scores)
            both_have_pruned.wait()  # or the later one would prune what the other's mask leaves
            train(model, optimizer, 6, config.rank)
            optimizer.finish()
        return weights(model)

    with Job(tmp_path, 2, DRIVERS["streaming"]) as job:
        first, second = job.run(work)
    assert_same([first, second], [load_file(job.saved)] * 2)
    assert sorted(first["0.weight_mask"].flatten().tolist()) == [0] * 32 + [1] * 32


@pytest.mark.parametrize("driver", DRIVERS)
def test_loading_old_weights_sets_nobody_back(tmp_path, device, driver):
    model = nn.Sequential(nn.BatchNorm1d(4), network()).to(device)
    old, old_layer = weights(model), weights(model[1][2])
    with Job(tmp_path, 1, DRIVERS[driver]) as job, wrap(model, job.config()) as optimizer:
        train(model, optimizer, 8)
        own = weights(model)
        for layer, values, name in [(model, old, "0.weight"), (model[1][2], old_layer, "1.2.w")]:
            layer.load_state_dict(values)
            with pytest.raises(ConfigurationError, match=f"'{name}.*undone.*before wrapping"):
                optimizer.step()
            assert_same(weights(model), own)
        model.load_state_dict(old)
        with pytest.warns(RuntimeWarning, match="undone"):
            optimizer.finish()
        torch.testing.assert_close(load_file(job.saved), own, atol=0.02, rtol=0)
        model.load_state_dict(old)
    assert_same(weights(model), old)


def test_loads_that_are_no_setback_are_left_alone(tmp_path):
    model, target = network(), network(seed=1).requires_grad_(False)
    both = nn.ModuleList([model, target])
    with Job(tmp_path) as job, wrap(both, job.config()) as optimizer:
        train(model, optimizer, 1)
        own = weights(model)
        model.load_state_dict(weights(target))
        with optimizer.shared_model():
            model.load_state_dict(weights(target))
        model.load_state_dict(own)
        target.load_state_dict(own)
        assert b"voidps" not in pickle.dumps(both)
        copy.deepcopy(model).load_state_dict(weights(network(seed=2)))
        train(model, optimizer, 1)
        optimizer.finish()
    torch.testing.assert_close(weights(target), own)


@pytest.mark.filterwarnings("ignore:.*torch.jit.*")
def test_a_scripted_module_trains(tmp_path):
    model = torch.jit.script(network())
    with Job(tmp_path) as job, wrap(model, job.config()) as optimizer:
        train(model, optimizer, 2)
        optimizer.finish()
    assert_same(load_file(job.saved), weights(model))


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        with torch.inference_mode():
            self.base = nn.Parameter(torch.zeros(3), False)
            self.register_buffer("calls", torch.zeros(1))
        self.head = network()

    def forward(self, inputs):
        self.calls = self.calls + 1
        return self.head(inputs)


@pytest.mark.parametrize(
    ("driver", "share_frozen"), [*((name, True) for name in DRIVERS), ("streaming", False)]
)
def test_tensors_from_inference_mode_are_shared(tmp_path, device, driver, share_frozen):
    def work(config):
        model = Counting().to(device)
        with torch.inference_mode():
            model.base += config.rank * share_frozen
            optimizer = wrap(model, config, share_frozen=share_frozen)
        with optimizer:
            for _ in range(4):
                train(model, optimizer, 1, config.rank)
                with optimizer.shared_model(), torch.inference_mode():
                    model(torch.zeros(4, device=device))
                with torch.inference_mode():
                    model(torch.zeros(4, device=device))
                    model.base += share_frozen
            optimizer.finish()
        return weights(model)

    with Job(tmp_path, 2, DRIVERS[driver]) as job:
        first, second = job.run(work)
    assert_same([first, second], [first | load_file(job.saved)] * 2)
    assert first["calls"] >= 4 and (first["base"] >= 3 * share_frozen).all()
