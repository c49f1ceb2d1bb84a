"""Weights that stay on their device, against the same weights in NumPy arrays."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn, optim

from tests.torch_integration.conftest import needs_cuda
from tests.torch_integration.jobs import DRIVERS, Job, assert_same, randomise, weights
from voidps import NonFiniteUpdateError, ProtocolError
from voidps.compression import BlockQuantiser
from voidps.replica import LocalModel
from voidps.torch import DistributedOptimizer, tensors
from voidps.torch.device import batches
from voidps.torch.device.model import ModuleModel
from voidps.torch.device.transfers import Transfers
from voidps.torch.tensors import ModuleArrays, as_array

pytestmark = pytest.mark.parametrize(
    "device", ["staged", pytest.param("cuda", marks=needs_cuda)], indirect=True
)
every_width = pytest.mark.parametrize("bits", [1, 2, 4, 8, 32])
ON_THE_CPU = (33, 9)


def mixed_module():
    module = nn.Module()
    for name, tensor in {
        "plain": torch.zeros(700),
        "wide": torch.zeros(300, dtype=torch.float64),
        "half_": torch.zeros(513, dtype=torch.float16),
        "brain": torch.zeros(9, 8, 3, 3, dtype=torch.bfloat16).permute(0, 2, 3, 1),
        "turned": torch.zeros(20, 30).t(),
        "strided": torch.zeros(600)[::2],
        "complex": torch.zeros(150, dtype=torch.complex64),
        "near": torch.zeros(ON_THE_CPU, dtype=torch.bfloat16),
        "scalar": torch.zeros(()),
        "empty": torch.zeros(0, 3),
    }.items():
        setattr(module, name, nn.Parameter(tensor))
    module.twin = module.plain
    return randomise(module, 0)


class Twins:
    """One module on a device, and its twin as the NumPy implementation holds it."""

    def __init__(self, device, monkeypatch):
        monkeypatch.setattr(tensors, "needs_staging", lambda tensor: tensor.shape != ON_THE_CPU)
        self.modules = mixed_module(), mixed_module()
        for name, parameter in self.modules[0].named_parameters():
            parameter.data = parameter.data.to("cpu" if name == "near" else device)
        arrays = {name: as_array(p) for name, p in self.modules[1].named_parameters()}
        self.ours = ModuleModel(ModuleArrays(self.modules[0]))
        self.locals = self.ours, LocalModel(arrays)
        self.shared = [copy.deepcopy(dict(self.locals[1].weights)) for _ in range(2)]
        self.whole = tuple((name, 0, array.size) for name, array in self.shared[0].items())

    def call(self, work):
        """What `work(weights, shared)` gives for each twin, on a thread as in a node."""

        def run(local, shared):
            local.pull()
            try:
                return work(local.weights, shared)
            finally:
                local.push()

        self.ours.look()
        with ThreadPoolExecutor(1) as thread:
            return list(thread.map(run, self.locals, self.shared))

    def step(self, random):
        for pair in zip(*(module.parameters() for module in self.modules), strict=True):
            noise = torch.from_numpy(np.array(random.normal(0, 0.01, pair[0].shape), np.float32))
            values = pair[1].detach() + noise * (random.random() < 0.8)
            for parameter in pair:
                parameter.detach().copy_(values)


def without_narrow(spans):
    return tuple(span for span in spans if span[0] not in ("half_", "brain"))


@every_width
def test_payloads_and_sums_have_the_kernels_bits(device, monkeypatch, bits):
    monkeypatch.setattr(batches, "_MOST_VALUES", 512)
    twins, codec, random = (
        Twins(device, monkeypatch),
        BlockQuantiser(bits),
        np.random.default_rng(0),
    )
    wrapped = (("turned", 256, 600), ("near", 256, 297), ("wide", 0, 256), ("turned", 0, 256))
    for spans in (twins.whole, wrapped, without_narrow(twins.whole), (), wrapped):
        twins.step(random)
        ours, theirs = twins.call(lambda w, shared, s=spans: w.read_progress(s, shared, codec))
        assert ours.tobytes() == theirs.tobytes()

        def fold(local, shared, spans=spans, payload=ours):
            local.fold_change(spans, payload, shared, codec)
            local.add_change(spans, payload, -1 / 3, codec)

        twins.call(fold)
        assert not twins.ours.is_on_host
        if spans is twins.whole:
            assert_same(*map(weights, twins.modules))
    ours, theirs = twins.call(lambda local, _: copy.deepcopy(dict(local)))
    for name, _, _ in without_narrow(twins.whole):
        assert ours[name].tobytes() == theirs[name].tobytes()
    for name in ("half_", "brain"):  # here the two add a step to the remainder in another order
        np.testing.assert_allclose(ours[name], theirs[name], atol=1e-6)


def test_rounding_to_16_bits_is_no_progress_whichever_side_holds_the_remainder(device, monkeypatch):
    twins, codec = Twins(device, monkeypatch), BlockQuantiser(32)
    tiny = {name: np.full_like(array, 1e-4) for name, array in twins.shared[0].items()}
    payload, first = codec.encode(tiny, None, twins.whole), weights(twins.modules[0])
    for turn in range(30):

        def fold(local, shared, is_staged=turn % 7 == 3):
            if is_staged:
                assert all(np.array_equal(local[name], shared[name]) for name in local)
            local.fold_change(twins.whole, payload, shared, codec)

        twins.call(fold)
        progress, _ = twins.call(lambda w, shared: w.read_progress(twins.whole, shared, codec))
        assert codec.is_zero(progress, twins.whole)
    assert_same(*map(weights, twins.modules))
    assert (weights(twins.modules[0])["brain"] > first["brain"]).float().mean() > 0.9


def test_replaced_and_frozen_tensors_are_followed(device, monkeypatch):
    twins, codec, spans = Twins(device, monkeypatch), BlockQuantiser(1), (("wide", 0, 300),)
    twins.call(lambda local, shared: local.read_progress(spans, shared, codec))
    twins.modules[0].wide = nn.Parameter(twins.modules[0].wide.detach() + 2)
    progress, _ = twins.call(lambda local, shared: local.read_progress(spans, shared, codec))
    assert progress.tobytes() == codec.encode({"wide": np.full(300, 2.0)}, None, spans).tobytes()

    frozen = nn.ParameterDict({"wide": nn.Parameter(torch.zeros(300, device=device), False)})
    local = ModuleModel(ModuleArrays(frozen))
    local.pull()
    local.weights.add_change(spans, progress, 1, codec)
    assert (local.weights["wide"] == 2).all() and not local.trainable


@pytest.mark.parametrize("bits", [1, 8, 32])
def test_only_a_new_nan_or_infinity_is_an_error(device, monkeypatch, bits):
    twins, codec = Twins(device, monkeypatch), BlockQuantiser(bits)
    for module, shared in zip(twins.modules, twins.shared, strict=True):
        module.plain.data[:2] = torch.tensor([-torch.inf, torch.nan])
        shared["plain"][:2] = -np.inf, np.nan
        module.half_.data[:], module.wide.data[0] = 60_000, 1e300

    def read(local, shared):
        return local.read_progress(twins.whole, shared, codec).tobytes()

    def check(local, shared):
        local.require_finite(shared, list(local), codec)

    assert len(set(twins.call(read))) == 1
    twins.call(check)
    with pytest.raises(ProtocolError):
        twins.call(lambda local, _: local.add_change(twins.whole, np.zeros(3, np.uint8), 1, codec))
    twins.modules[0].turned.data[3, 3] = torch.inf
    for work in (read, check):
        with pytest.raises(NonFiniteUpdateError, match="'turned'"):
            twins.call(work)
    assert not twins.ours.is_on_host


@pytest.fixture
def crossed(monkeypatch, device):
    """The size of each copy between the host and the device."""
    sizes = []

    def count(owner, method, nbytes):
        original = getattr(owner, method)

        def counted(self, *args):
            sizes.append(nbytes(self, *args))
            return original(self, *args)

        monkeypatch.setattr(owner, method, counted)

    for method in ("upload", "download"):
        count(type(Transfers.of(torch.device(device))), method, lambda _, values: values.nbytes)
    count(tensors._Slot, "stage", lambda slot: slot.staging.nbytes)
    count(ModuleArrays, "write_back", lambda own, names: sum(own.params[n].nbytes for n in names))
    return sizes


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_streaming_step_moves_only_payloads_and_buffers(tmp_path, device, crossed, dtype):
    model = nn.Sequential(nn.Linear(500, 400), nn.BatchNorm1d(400), nn.Linear(400, 100))
    model, plain = model.to(device, dtype), optim.SGD(model.parameters(), lr=0.1)
    with (
        Job(tmp_path, 1, DRIVERS["streaming"]) as job,
        DistributedOptimizer(plain, model, job.config()) as optimizer,
    ):

        def train_for(rounds):
            steps, goal = 0, optimizer.server.stats.get("rounds", 0) + rounds
            while optimizer.server.stats.get("rounds", 0) < goal:
                optimizer.zero_grad()
                model(torch.randn(8, 500, device=device, dtype=dtype)).square().mean().backward()
                optimizer.step()
                steps += 1
            return steps

        train_for(20)  # once round the model, which uploads the mirrors
        crossed.clear()
        steps, moved = train_for(10), sum(crossed)
        optimizer.finish()
    values = sum(parameter.numel() for parameter in model.parameters())
    buffers = sum(buffer.nbytes for buffer in model.buffers())
    # A bit a value and step would go out, come back merged, and be taken off again.
    assert 0 < moved / steps < 3 * values / 8 + 2 * buffers
    assert_same(weights(model), load_file(job.saved))


def test_streaming_sends_each_step_once_and_undoes_a_spoilt_one(tmp_path, device):
    model = nn.ParameterList([torch.zeros(40_000, device=device)])
    with (
        Job(tmp_path, 1, {"streaming": {"frequency": 1}}) as job,
        DistributedOptimizer(optim.SGD(model.parameters(), lr=8), model, job.config()) as optimizer,
    ):

        def rest():
            """Until the shared model has caught up, and some rounds more."""
            model[0].grad, goal = None, optimizer.server.stats.get("rounds", 0) + 12
            while optimizer.server.stats.get("rounds", 0) < goal:
                optimizer.step()

        for expected in (-8, -16):
            model[0].grad = torch.ones_like(model[0])
            optimizer.step()
            rest()
            assert (optimizer.server.snapshot()["0"] == expected).all()
            model[0].grad = torch.full_like(model[0], 3e38)
            with pytest.raises(NonFiniteUpdateError):
                optimizer.step()
            assert (model[0] == expected).all()
        optimizer.finish()
    assert (model[0] == -16).all()
