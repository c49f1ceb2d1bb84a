"""What a worker gets when it joins late or comes back."""

import copy
import time

import numpy as np
import pytest
import torch
from torch import nn, optim

from tests.torch_integration.jobs import PATIENCE, Job, assert_same, network, train, weights
from voidps.torch import DistributedOptimizer
from voidps.torch.state import adopt_state, pack_state, unpack_state


def test_a_joiner_gets_the_model_and_a_live_workers_state(tmp_path, device):
    def join(config):
        model = network(seed=1).to(device)
        plain = optim.Adam(model[0].parameters(), lr=0.5)
        with DistributedOptimizer(plain, model, config) as optimizer:
            optimizer.add_param_group({"params": model[2].parameters()})
            assert optimizer.param_groups[0]["lr"] == 0.5
            return weights(model), optimizer.state_dict()["state"]

    model = network().to(device)
    plain = optim.Adam(model.parameters(), lr=0.01)
    with Job(tmp_path) as job, DistributedOptimizer(plain, model, job.config()) as optimizer:
        train(model, optimizer, 3)
        optimizer.zero_grad()
        joiner, deadline = job.start(join, rank=1), time.monotonic() + PATIENCE
        while not joiner.done() and time.monotonic() < deadline:
            optimizer.step()  # without gradients it only syncs
        assert_same(joiner.result(0), (weights(model), optimizer.state_dict()["state"]))
        assert optimizer.state[model[2].bias]["step"] == 3


@pytest.mark.filterwarnings("error")
def test_a_restarted_worker_goes_on_from_its_position_and_rate(tmp_path):
    def work(config, steps):
        model = network()
        with DistributedOptimizer(optim.SGD(model.parameters(), 0.08), model, config) as optimizer:
            scheduler = optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
            optimizer.fast_forward(scheduler)
            start = optimizer.server.start_position, optimizer.param_groups[0]["lr"]
            for step in range(start[0][0], steps):
                train(model, optimizer, 1, step)
                scheduler.step()
        return start, weights(model)

    with Job(tmp_path / "broken") as job:
        assert work(job.config(), 3)[0] == ((0, 0), 0.08)
        start, resumed = work(job.config(), 5)
    with Job(tmp_path / "unbroken") as job:
        _, unbroken = work(job.config(), 5)
    assert start == ((3, 0), 0.01)
    torch.testing.assert_close(resumed, unbroken)


def convolution():
    return nn.Conv2d(2, 3, 2).to(memory_format=torch.channels_last), torch.rand(2, 2, 3, 3)


def embedding():
    return nn.Embedding(5, 2, sparse=True), torch.tensor([1, 3, 3])


def linear():
    return nn.Linear(2, 2), torch.rand(3, 2)


def linear_bfloat16():
    return tuple(item.bfloat16() for item in linear())


@pytest.mark.parametrize(
    ("build", "make"),
    [
        (convolution, lambda p: optim.AdamW(p, lr=0.1, fused=True)),
        (embedding, lambda p: optim.SGD(p, lr=0.1, momentum=0.9)),
        (embedding, lambda p: optim.SparseAdam(p, lr=0.1)),
        (linear, lambda p: optim.LBFGS(p, lr=0.1, max_iter=3)),
        (linear, lambda p: optim.NAdam(p, lr=0.1)),
        (linear_bfloat16, lambda p: optim.Adam(p, lr=0.1)),
    ],
)
def test_packed_state_takes_the_same_next_step(build, make):
    def step(model, optimizer):
        def closure():
            optimizer.zero_grad()
            loss = model(inputs).square().sum()
            loss.backward()
            return loss

        optimizer.step(closure)

    def names(model):
        return {parameter: name for name, parameter in model.named_parameters()}

    torch.manual_seed(0)
    donor, inputs = build()
    theirs = make(donor.parameters())
    step(donor, theirs)
    joiner, arrays = copy.deepcopy(donor), pack_state(theirs, names(donor))
    step(donor, theirs)
    ours = make(joiner.parameters())
    adopt_state(ours, names(joiner), unpack_state(ours, names(joiner), arrays))
    step(joiner, ours)
    torch.testing.assert_close(weights(joiner), weights(donor))


def test_text_and_numpy_values_in_the_state_arrive_exact():
    model = nn.Linear(2, 2).bfloat16()
    names = {model.weight: "weight", model.bias: "bias"}
    theirs, ours = optim.SGD(model.parameters()), optim.SGD(model.parameters())
    state = {
        "phase": "warm-up",
        "rate": np.float32(0.1),
        "count": np.int64(2**60 + 1),
        "history": ("a", [np.float64(0.5), np.bool_(True)], {"key": b"\xff"}),
        "table": np.arange(3, dtype=np.int16),
        "precise": torch.tensor([0.1], dtype=torch.float32),
    }
    theirs.state[model.weight], ours.state[model.bias] = state, {"own": "text"}
    adopt_state(ours, names, unpack_state(ours, names, pack_state(theirs, names)))
    assert repr(ours.state[model.weight]) == repr(state)
    assert ours.state[model.bias] == {"own": "text"}


def test_group_counters_travel_by_parameter_name_and_settings_stay():
    class Counting(optim.Optimizer):
        def __init__(self, params, decay):
            super().__init__(params, {"decay": decay, "count": 0})

    model = nn.Linear(2, 2)
    names = {model.weight: "weight", model.bias: "bias"}
    theirs = Counting([{"params": model.weight, "count": 7}, {"params": model.bias}], decay=0.1)
    ours = Counting([{"params": model.bias}, {"params": model.weight}], decay=0.2)
    unpack_state(ours, names, pack_state(theirs, names))
    assert [(group["decay"], group["count"]) for group in ours.param_groups] == [(0.2, 0), (0.2, 7)]


def test_a_hosted_master_resumes_its_run(tmp_path):
    with Job(tmp_path / "earlier") as job:
        config = job.config().replace(hosts_master=True, output=tmp_path / "hosted")
    model, fresh = network(), network(seed=1)
    with DistributedOptimizer(optim.SGD(model.parameters(), 0.1), model, config) as optimizer:
        train(model, optimizer, 3)
    with DistributedOptimizer(optim.SGD(fresh.parameters()), fresh, config, resume=True) as again:
        assert again.server.start_position == (3, 0)
        assert_same(weights(fresh), weights(model))


def test_state_that_cannot_be_used_is_left_with_a_warning(caplog):
    model = network()
    names = {parameter: name for name, parameter in model.named_parameters()}
    adam = optim.Adam(model.parameters())
    train(model, adam, 1)
    assert unpack_state(optim.SGD(model.parameters()), names, pack_state(adam, names)) == {}
    adam.state[model[0].bias]["odd"] = object()
    assert pack_state(adam, names) == {}
    assert "optimizer is Adam" in caplog.text
    assert "type object" in caplog.text
