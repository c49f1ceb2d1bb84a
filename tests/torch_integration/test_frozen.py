"""`share_frozen=False`, and looking at the shared model."""

import pytest
import torch
from safetensors.torch import load_file
from torch import nn, optim

from tests.torch_integration.jobs import (
    DRIVERS,
    Job,
    assert_same,
    network,
    randomise,
    train,
    weights,
)
from voidps import ConfigurationError, HandshakeError
from voidps.torch import DistributedOptimizer
from voidps.torch.tensors import as_tensor


def adapted(seed=0):
    """A frozen base of 400 kB, the same for every seed, and a small head."""
    base = randomise(nn.Sequential(nn.Linear(4, 10_000), nn.Linear(10_000, 4)), 0)
    return nn.Sequential(base.requires_grad_(False), nn.Tanh(), network(seed))


def wrap(model, config):
    plain = optim.Adam(model.parameters(), lr=0.01)
    return DistributedOptimizer(plain, model, config, share_frozen=False)


@pytest.mark.parametrize("driver", DRIVERS)
def test_frozen_tensors_are_neither_sent_nor_saved(tmp_path, device, driver):
    def work(config):
        model = adapted(config.rank).to(device)
        with wrap(model, config) as optimizer:
            train(model, optimizer, 8, config.rank)
            optimizer.finish()
            stats = optimizer.server.stats
        assert stats["bytes_sent"] + stats["bytes_received"] < 40_000
        return weights(model)

    with Job(tmp_path, 2, DRIVERS[driver]) as job:
        first, second = job.run(work)
    assert_same(first, second)
    assert_same(load_file(job.saved), {n: t for n, t in first.items() if n.startswith("2.")})
    assert max(path.stat().st_size for path in tmp_path.rglob("*.safetensors")) < 10_000


def one_other_value(base):
    base[1].weight[3, 9_999] += 1


def another_type(base):
    base[1].weight.data = base[1].weight.data.view(torch.int32)


def missing(base):
    base[1].weight = None


@pytest.mark.parametrize("change", [one_other_value, another_type, missing])
def test_another_base_is_refused_by_name(tmp_path, change):
    other = adapted()
    change(other[0])
    with (
        Job(tmp_path) as job,
        wrap(adapted(), job.config()),
        pytest.raises(HandshakeError, match=r"frozen tensor '0\.1\.weight' differs"),
    ):
        wrap(other, job.config(rank=1))


def test_the_checksum_takes_any_type_and_ignores_the_layout_in_memory(tmp_path):
    def model(layout):
        base = randomise(nn.Conv2d(3, 3, 2), 0).to(memory_format=layout).requires_grad_(False)
        base.quantised = nn.Parameter(torch.ones(3).to(torch.float8_e4m3fn), False)
        base.scale = nn.Parameter(torch.tensor(2.0), False)
        base.nothing = nn.Parameter(torch.ones(0, 2), False)
        return nn.ModuleList([base, network()])

    with (
        Job(tmp_path) as job,
        wrap(model(torch.contiguous_format), job.config()),
        wrap(model(torch.channels_last), job.config(rank=1)) as second,
    ):
        assert second.server.rank == 1


def test_unfreezing_or_writing_is_an_error_before_the_step(tmp_path):
    model = adapted()
    with Job(tmp_path) as job, wrap(model, job.config()) as optimizer:
        before, bias = weights(model), model[0][1].bias
        bias.requires_grad_()
        with pytest.raises(ConfigurationError, match=r"'0\.1\.bias'.*gradient now.*share_frozen"):
            train(model, optimizer, 1)
        assert_same(weights(model), before)
        bias.requires_grad_(False).neg_()
        with pytest.raises(ConfigurationError, match=r"'0\.1\.bias'.*written to"):
            train(model, optimizer, 1)
        bias.neg_()
        train(model, optimizer, 1)
        assert optimizer.server.total_steps == 1


def test_a_module_that_is_frozen_throughout_is_refused(tmp_path):
    with Job(tmp_path) as job, pytest.raises(ConfigurationError, match="require a gradient"):
        wrap(network().requires_grad_(False), job.config())


@pytest.mark.parametrize(
    ("driver", "dtype"),
    [*((name, torch.float32) for name in DRIVERS), ("streaming", torch.bfloat16)],
)
def test_the_shared_model_is_lent_to_the_module(tmp_path, device, driver, dtype):
    model = nn.Sequential(nn.BatchNorm1d(4), adapted()).to(device, dtype)
    with Job(tmp_path, 1, DRIVERS[driver]) as job, wrap(model, job.config()) as optimizer:
        train(model, optimizer, 7)
        own = weights(model)
        shared = {name: as_tensor(array) for name, array in optimizer.server.snapshot().items()}
        assert not all(torch.equal(own[name], shared[name]) for name in shared)
        with pytest.raises(ConfigurationError, match="leave the block"), optimizer.shared_model():
            assert_same(weights(model), own | shared)
            train(model, optimizer, 1)
        assert_same(weights(model), own)
        optimizer.finish()
        with optimizer.shared_model():
            assert_same(weights(model), own | load_file(job.saved))


def test_a_call_that_breaks_into_the_block_finds_the_workers_own_weights(tmp_path, device):
    """A signal does that, to save the worker's state."""
    model = adapted().to(device)
    drivers = {"averaging": {"frequency": 100}}
    with Job(tmp_path, 1, drivers) as job, wrap(model, job.config()) as optimizer:
        train(model, optimizer, 2)
        own = weights(model)
        with optimizer.shared_model():
            optimizer.server.finish()
        torch.testing.assert_close(own | load_file(job.saved), own)


def test_the_shared_model_has_statistics_from_early_on(tmp_path):
    model = nn.Sequential(nn.BatchNorm1d(4), network())
    with Job(tmp_path, 1, DRIVERS["sharing"]) as job, wrap(model, job.config()) as optimizer:
        train(model, optimizer, 30)
        with optimizer.shared_model():
            assert model[0].num_batches_tracked >= 8


def test_alone_the_shared_model_is_the_modules_own():
    model = adapted()
    optimizer = wrap(model, None)
    train(model, optimizer, 2)
    own = weights(model)
    with optimizer.shared_model():
        assert_same(weights(model), own)
