"""What real modules hold, shared between two workers."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_model
from torch import nn, optim
from torch.nn.utils.parametrizations import spectral_norm

from tests.torch_integration.jobs import (
    DRIVERS,
    Job,
    assert_same,
    network,
    randomise,
    regression_loss,
    train,
    weights,
)
from voidps import HandshakeError
from voidps.replica.model.buffers import BufferMean
from voidps.torch import DistributedOptimizer
from voidps.torch.device.model import ModuleModel
from voidps.torch.tensors import ModuleArrays


class Menagerie(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(10, 4, sparse=True)
        self.convolution = nn.Conv2d(4, 4, 2, bias=False).to(memory_format=torch.channels_last)
        self.norm = nn.BatchNorm2d(4)
        self.frozen = nn.Linear(4, 4).requires_grad_(False)
        self.unused = nn.Linear(2, 2)
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)
        self.second.weight = self.first.weight
        self.gain = nn.Parameter(torch.tensor(1.0))
        self.register_buffer("mask", torch.tensor([0, -torch.inf]))
        self.register_buffer("flags", torch.tensor([True, False]))
        self.register_buffer("nothing", torch.zeros(0, 3))
        self.register_buffer("average", torch.zeros(4))
        self.register_buffer("cache", torch.zeros(1), persistent=False)

    def forward(self, tokens):
        x = self.norm(self.convolution(self.embedding(tokens).permute(0, 3, 1, 2))).mean((2, 3))
        self.average = 0.5 * self.average + 0.5 * (1 + x.detach().mean(0))
        return self.gain * self.second(self.first(self.frozen(x)))


@pytest.mark.parametrize("driver", DRIVERS)
def test_workers_end_with_the_saved_model(tmp_path, device, driver):
    def work(config):
        model = randomise(Menagerie(), seed=config.rank).to(device)
        generator = torch.Generator().manual_seed(config.rank)
        plain = optim.SGD(model.parameters(), lr=0.1, momentum=0.5)
        with DistributedOptimizer(plain, model, config) as optimizer:
            first = weights(model)
            for _ in range(9):
                optimizer.zero_grad()
                tokens = torch.randint(10, (8, 3, 3), generator=generator).to(device)
                (model(tokens) - 1).square().mean().backward()
                optimizer.step()
            optimizer.finish()
        assert model.convolution.weight.is_contiguous(memory_format=torch.channels_last)
        return first, weights(model)

    with Job(tmp_path, 2, DRIVERS[driver]) as job:
        (first, last), other = job.run(work)
    assert_same((first, last), other)
    loaded = Menagerie()
    load_model(loaded, job.saved)
    assert_same(weights(loaded), last)
    unchanged = {name.split(".")[0] for name in first if torch.equal(first[name], last[name])}
    assert unchanged == {"frozen", "unused", "mask", "flags", "nothing"}


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64], ids=str)
def test_other_precisions_learn(tmp_path, device, dtype):
    def work(config):
        model = network().to(device, dtype)
        with DistributedOptimizer(optim.SGD(model.parameters(), lr=0.05), model, config) as opt:
            train(model, opt, 40, config.rank)
            opt.finish()
        return model

    with Job(tmp_path, 2, DRIVERS["sharing"]) as job:
        first, second = job.run(work)
    loaded = network().to(dtype)
    load_model(loaded, job.saved)
    assert_same([weights(first), weights(second)], [weights(loaded)] * 2)
    assert regression_loss(loaded.float(), 99) < 0.2 * regression_loss(network(), 99)


@pytest.mark.parametrize("driver", DRIVERS)
def test_a_layers_buffers_come_from_one_worker(tmp_path, device, driver):
    def work(config):
        model = network().to(device)
        for name in ("queue", "pointer", "only_one_writes"):
            model.register_buffer(name, torch.zeros(1, device=device))
        with DistributedOptimizer(optim.SGD(model.parameters(), 0.01), model, config) as optimizer:
            train(model, optimizer, 4)
            for buffer in (model.queue, model.pointer):
                buffer.fill_(1 + config.rank)
            model.only_one_writes.fill_(config.rank)
            optimizer.finish()
        return [buffer.item() for buffer in model.buffers()]

    with Job(tmp_path, 2, DRIVERS[driver]) as job:
        assert job.run(work) in ([[1, 1, 0]] * 2, [[2, 2, 1]] * 2)


def test_only_known_statistics_are_averaged():
    model = nn.Sequential(nn.BatchNorm1d(2), spectral_norm(nn.Linear(2, 2)))
    layout = ModuleModel(ModuleArrays(model)).layout
    mean = BufferMean()
    for value in (1, 2):
        mean.add(layout, {n: np.full(1, value, s.dtype) for n, s in layout.buffers.items()})
    averaged = {name for name, values in mean.means.items() if values[0] == 1.5}
    assert averaged == {"0.running_mean", "0.running_var"} and len(mean.means) == 5


def same_parameter(weight):
    return weight


def same_memory(weight):
    return nn.Parameter(weight.data)


def transposed(weight):
    return nn.Parameter(weight.data.t())


def one_row(weight):
    return nn.Parameter(weight.data[1])


@pytest.mark.parametrize("tie", [same_parameter, same_memory, transposed, one_row])
def test_a_tied_weight_moves_once(tmp_path, device, tie):
    def work(config):
        model = nn.Module()
        weight = nn.Parameter(torch.zeros(2, 3, device=device))
        model.tied, model.weight = tie(weight), weight
        with DistributedOptimizer(optim.SGD([weight], lr=1), model, config) as optimizer:
            weight.grad = torch.full_like(weight, 1 + config.rank)
            optimizer.step()
            optimizer.finish()
        return weight.unique().tolist()

    with Job(tmp_path, 2) as job:
        assert job.run(work) == [[-3], [-3]]


def test_a_layer_is_silent_while_frozen_and_shared_once_it_is_not(tmp_path, device):
    def work(config):
        head, body = nn.Parameter(torch.zeros(1)), nn.Parameter(torch.zeros(50_000), False)
        model = nn.ParameterList([head, body]).to(device)
        with DistributedOptimizer(optim.SGD([head], lr=1), model, config) as optimizer:
            head.grad = torch.ones_like(head)
            optimizer.step()
            before = optimizer.server.stats["bytes_sent"]
            optimizer.step()
            assert optimizer.server.stats["bytes_sent"] - before < body.nbytes / 10
            if config.rank == 1:
                optimizer.add_param_group({"params": [body.requires_grad_()], "lr": 5})
                body.grad = torch.ones_like(body)
            optimizer.step()
            optimizer.finish()
        return head.item(), body.unique().tolist()

    with Job(tmp_path, 2) as job:
        assert job.run(work) == [(-6, [-5])] * 2


def test_a_second_optimizer_and_a_copied_average_are_shared_too(tmp_path, device):
    def work(config):
        generator, critic, average = (nn.Parameter(torch.zeros(1), i < 2) for i in range(3))
        both = nn.ParameterList([generator, critic, average]).to(device)
        critic_optimizer = optim.SGD([critic], lr=10)
        with DistributedOptimizer(optim.SGD([generator], lr=1), both, config) as optimizer:
            generator.grad = critic.grad = torch.ones(1, device=device)
            critic_optimizer.step()
            critic.requires_grad_(False)
            average += 7
            optimizer.step()
            optimizer.finish()
        return [parameter.item() for parameter in both]

    with Job(tmp_path, 2) as job:
        assert job.run(work) == [[-2, -20, 14]] * 2


def test_a_compiled_model_sees_the_job_and_saves_under_plain_names(tmp_path):
    model = network(seed=1)
    compiled = torch.compile(model, backend="eager")

    def other(config):
        theirs = network(seed=2)
        with DistributedOptimizer(optim.SGD(theirs.parameters(), lr=0.01), theirs, config) as opt:
            train(theirs, opt, 3)
            opt.finish()

    regression_loss(compiled, 0).backward()
    with Job(tmp_path, 2) as job:
        peer = job.start(other, rank=1)
        plain = optim.SGD(compiled.parameters(), lr=0.01)
        with DistributedOptimizer(plain, compiled, job.config()) as optimizer:
            train(compiled, optimizer, 3)
            optimizer.finish()
        peer.result()
    loaded = network()
    load_model(loaded, job.saved)
    torch.testing.assert_close(regression_loss(compiled, 9), regression_loss(loaded, 9))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.complex64], ids=str)
def test_cpu_tensors_are_not_copied(dtype):
    model = nn.Conv2d(2, 2, 2, dtype=dtype).to(memory_format=torch.channels_last)
    array = ModuleArrays(model).params["weight"]
    assert array.ctypes.data == model.weight.data_ptr()
    array[0, 1, 0, 1] = np.float32(3)
    assert model.weight[0, 1, 0, 1] == 3


def test_another_model_is_refused_by_the_name_of_its_tensor(tmp_path):
    model, wider = nn.Linear(2, 2, bias=False), nn.Linear(3, 2, bias=False)
    with (
        Job(tmp_path) as job,
        DistributedOptimizer(optim.SGD(model.parameters()), model, job.config()),
        pytest.raises(HandshakeError, match="'weight'"),
    ):
        DistributedOptimizer(optim.SGD(wider.parameters()), wider, job.config(rank=1))
