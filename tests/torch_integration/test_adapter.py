import pytest
import torch
from torch import nn, optim

from tests.torch_integration.jobs import assert_same, network, randomise, regression_loss, weights
from voidps import ConfigurationError, ParallelWrapper
from voidps.torch import ModuleAdapter


def adapter_of(model):
    return ModuleAdapter(model, optim.Adam(model.parameters(), lr=0.02), nn.functional.mse_loss)


def inputs(count):
    return torch.randn(count, 16, 4, generator=torch.Generator().manual_seed(0))


async def test_parallel_wrapper_trains_the_callers_module(device):
    model = nn.Sequential(nn.BatchNorm1d(4), network()).to(device)
    batches = [(x.numpy(), x[:, :1] - x[:, 1:2]) for x in inputs(150)]
    adapter = adapter_of(model)
    await ParallelWrapper(adapter, workers=2).fit(batches)
    assert regression_loss(model.eval(), 99) < 0.15 * regression_loss(network(), 99)
    assert model[0].num_batches_tracked > 0
    shared = {name: torch.tensor(array) for name, array in adapter.named_parameters().items()}
    assert_same(weights(model), shared)


@pytest.mark.parametrize("pack", [lambda a, b: (a, b), lambda a, b: {"input1": a, "input2": b}])
def test_several_inputs_and_a_clone_that_trains_on_its_own(device, pack):
    adapter = adapter_of(randomise(nn.Bilinear(4, 4, 1), 0).to(device))
    before, clone = weights(adapter.module), adapter.clone()
    batch = (pack(*inputs(2)), torch.zeros(16, 1))
    assert clone.fit_batch(batch) > clone.fit_batch(batch)
    assert_same(weights(adapter.module), before)
    assert_same(torch.tensor(clone.named_parameters()["bias"]), weights(clone.module)["bias"])


def test_a_clone_follows_the_originals_rate_freezing_and_mode():
    adapter = adapter_of(network())
    clone, before = adapter.clone(), weights(adapter.module)
    adapter.optimizer.param_groups[0]["lr"] = 0.5
    adapter.module.eval()[0].requires_grad_(False)
    clone.fit_batch((inputs(1)[0], torch.ones(16, 1)))
    moved = {name: (now - before[name]).abs().max() for name, now in weights(clone.module).items()}
    assert (moved["0.weight"], moved["2.bias"].item()) == (0, pytest.approx(0.5, rel=1e-4))
    assert not clone.module.training


def test_weights_that_the_caller_loads_later_are_the_ones_trained(device):
    adapter, loaded = adapter_of(network().to(device)), weights(network(seed=1))
    adapter.module.load_state_dict(loaded)
    assert_same(weights(adapter.clone().module), loaded)
    assert_same(torch.tensor(adapter.named_parameters()["0.bias"]), loaded["0.bias"])


def test_a_bad_batch_is_skipped_and_a_malformed_one_refused(device):
    adapter = adapter_of(nn.Sequential(nn.BatchNorm1d(4), network()).to(device))
    before = weights(adapter.module)
    with pytest.warns(RuntimeWarning, match="skipped"):
        assert adapter.fit_batch((torch.full((2, 4), torch.nan), torch.zeros(2, 1))) is None
    assert_same(weights(adapter.module), before)
    with pytest.raises(ConfigurationError, match="pair of inputs and targets"):
        adapter.fit_batch(torch.zeros(2, 4))
