"""A wrapped optimizer that is alone in its job does what the plain one does."""

import copy
import logging
import math

import pytest
import torch
from torch import nn, optim

from tests.torch_integration.jobs import Job, assert_same, network, regression_loss, train, weights
from voidps import ConfigurationError, JobFinishedError
from voidps.torch import DistributedOptimizer, solo


@pytest.fixture
def job(tmp_path):
    with Job(tmp_path) as job:
        yield job


def with_scheduler(model, optimizer):
    scheduler = optim.lr_scheduler.OneCycleLR(optimizer, 0.05, total_steps=7)
    for step in range(6):
        train(model, optimizer, 1, step)
        scheduler.step()


def with_accumulation_and_clipping(model, optimizer):
    for step in range(8):
        regression_loss(model, step).backward()
        if step % 2:
            nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            optimizer.step()
            optimizer.zero_grad(set_to_none=False)


def with_closure(model, optimizer):
    losses = []

    def closure():
        optimizer.zero_grad()
        losses.append(regression_loss(model, 0))
        losses[-1].backward()
        return losses[-1]

    for _ in range(2):
        losses.clear()
        assert optimizer.step(closure) is losses[0]


def with_scaler(model, optimizer):
    scaler = torch.amp.GradScaler(next(model.parameters()).device.type, init_scale=1024)
    for step in range(5):
        optimizer.zero_grad()
        scaler.scale(regression_loss(model, step) * (math.inf if step == 2 else 1)).backward()
        if step % 2:
            scaler.unscale_(optimizer)
        scaler.step(optimizer)
        scaler.update()
    assert scaler.get_scale() == 512


def with_state_dict(model, optimizer):
    train(model, optimizer, 2)
    saved = copy.deepcopy(optimizer.state_dict())
    train(model, optimizer, 2)
    optimizer.load_state_dict(saved)
    optimizer.param_groups[0]["lr"] = 0.1
    train(model, optimizer, 2)


def with_hook(model, optimizer):
    optimizer.register_step_pre_hook(lambda *_: model[0].zero_grad())
    train(model, optimizer, 2)


def in_groups(model):
    groups = [{"params": model[0].parameters(), "lr": 0.1}, {"params": model[2].parameters()}]
    return optim.SGD(groups, lr=0.01, momentum=0.9)


def adam(model):
    return optim.Adam(model.parameters(), lr=0.01)


def fused_adam(model):
    return optim.AdamW(model.parameters(), lr=0.01, fused=True)


def lbfgs(model):
    return optim.LBFGS(model.parameters(), lr=0.2, max_iter=2)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("make", "loop"),
    [
        (in_groups, with_scheduler),
        (in_groups, with_accumulation_and_clipping),
        (adam, with_closure),
        (lbfgs, with_closure),
        (adam, with_scaler),
        (fused_adam, with_scaler),
        (adam, with_state_dict),
        (adam, with_hook),
    ],
)
def test_a_usual_loop_gives_the_plain_result(job, device, make, loop):
    expected, model = network().to(device), network().to(device)
    loop(expected, make(expected))
    with DistributedOptimizer(make(model), model, job.config()) as optimizer:
        assert isinstance(optimizer, optim.Optimizer)
        loop(model, optimizer)
        optimizer.finish()
    torch.testing.assert_close(weights(model), weights(expected))
    assert not torch.equal(weights(model)["2.weight"], weights(network())["2.weight"])


@pytest.mark.filterwarnings("error")
def test_a_scheduler_may_hold_the_wrapped_optimizer(job):
    model = network()
    plain = adam(model)
    scheduler = optim.lr_scheduler.ExponentialLR(plain, 0.5)
    with DistributedOptimizer(plain, model, job.config()) as optimizer:
        train(model, optimizer, 1)
        scheduler.step()
        assert optimizer.param_groups[0]["lr"] == 0.005


@pytest.mark.parametrize("bad", [math.inf, math.nan])
@pytest.mark.parametrize("by_closure", [False, True])
def test_a_non_finite_gradient_skips_the_step(job, device, bad, by_closure):
    model = network().to(device)

    def spoil():
        model[2].bias.grad[0] = bad
        return 7.0

    with DistributedOptimizer(adam(model), model, job.config()) as optimizer:
        train(model, optimizer, 2)
        before = copy.deepcopy((weights(model), optimizer.state_dict()["state"]))
        with pytest.warns(RuntimeWarning, match=r"'2\.bias' is NaN or infinite"):
            if by_closure:
                assert optimizer.step(spoil) == 7.0
            else:
                spoil()
                optimizer.step()
        assert_same((weights(model), optimizer.state_dict()["state"]), before)
        train(model, optimizer, 1)
        assert (optimizer.skipped_steps, optimizer.server.total_steps) == (1, 4)
    assert not torch.equal(model[2].bias.cpu(), before[0]["2.bias"])


def test_a_bad_batch_does_not_spoil_batch_norm(job, device):
    model = nn.Sequential(nn.BatchNorm1d(4), network()).to(device)
    with DistributedOptimizer(adam(model), model, job.config()) as optimizer:
        train(model, optimizer, 2)
        model(torch.full((2, 4), math.nan, device=device)).sum().backward()
        with pytest.warns(RuntimeWarning, match="skipped"):
            optimizer.step()
        assert all(tensor.isfinite().all() for tensor in weights(model).values())
        train(model, optimizer, 2)
        optimizer.finish()
    assert all(tensor.isfinite().all() for tensor in weights(model).values())


@pytest.mark.filterwarnings("error")
def test_large_finite_gradients_are_not_taken_for_infinite_ones(job):
    model = nn.Linear(4, 1, bias=False).half()
    with DistributedOptimizer(optim.SGD(model.parameters(), lr=1e-4), model, job.config()) as opt:
        model.weight.grad = torch.full_like(model.weight, 60_000)
        opt.step()
    assert (model.weight < -5).all()


@pytest.mark.filterwarnings("error")
def test_without_a_job_it_says_so_once_and_trains_alone(caplog):
    solo.say_there_is_no_job.cache_clear()
    expected = network()
    train(expected, adam(expected), 3)
    for _ in range(2):
        model = network()
        with DistributedOptimizer(adam(model), model) as optimizer:
            server = optimizer.server
            assert (server.rank, optimizer.config.workers, server.start_position) == (0, 1, (0, 0))
            train(model, optimizer, 3)
            server.report(loss=1.0)
            optimizer.finish(stop=True)
        assert (server.total_steps, server.should_stop) == (3, True)
        assert_same(weights(model), weights(expected))
    (notice,) = caplog.records
    assert notice.levelno == logging.WARNING and "single process" in notice.message


def test_a_broken_job_in_the_environment_is_not_taken_for_none(monkeypatch, tmp_path):
    monkeypatch.setenv("VOIDPS_JOB", str(tmp_path / "absent.yaml"))
    model = network()
    with pytest.raises(ConfigurationError, match=r"absent\.yaml"):
        DistributedOptimizer(adam(model), model)


def test_it_works_without_a_with_block_and_refuses_a_step_after_the_end(job):
    model = network()
    optimizer = DistributedOptimizer(adam(model), model, job.config())
    train(model, optimizer, 2)
    optimizer.finish()
    final = weights(model)
    with pytest.raises(JobFinishedError):
        optimizer.step()
    assert_same(weights(model), final)
    assert not optimizer.server.is_initialized


def test_weights_loaded_after_the_end_stay(job, device):
    model, best = network().to(device), weights(network(seed=5))
    with DistributedOptimizer(adam(model), model, job.config()) as optimizer:
        train(model, optimizer, 2)
        optimizer.finish()
        model.load_state_dict(best)
    assert_same(weights(model), best)


def test_without_a_job_wrappers_do_not_get_in_each_others_way():
    models = [network(), network()]
    optimizers = [DistributedOptimizer(adam(model), model) for model in models]
    train(models[1], optimizers[1], 2)
    assert [optimizer.server.total_steps for optimizer in optimizers] == [0, 2]


@pytest.mark.parametrize("rank", [0, None])
def test_a_second_wrapper_is_refused_and_the_first_goes_on(job, rank):
    config = job.config(rank)
    generator, critic = network(), network()
    with DistributedOptimizer(adam(generator), generator, config) as optimizer:
        with pytest.raises(ConfigurationError, match="wrap only one"):
            DistributedOptimizer(adam(critic), critic, config)
        train(generator, optimizer, 1)
        assert optimizer.server.total_steps == 1


def test_parameters_outside_the_module_are_refused(job):
    model, other = network(), nn.Linear(3, 5, bias=False)
    with pytest.raises(ConfigurationError, match=r"\(5, 3\)"):
        DistributedOptimizer(adam(other), model, job.config())
    with DistributedOptimizer(adam(model), model, job.config()) as optimizer:
        with pytest.raises(ConfigurationError, match=r"\(5, 3\)"):
            optimizer.add_param_group({"params": other.parameters()})
        assert len(optimizer.param_groups) == 1


@pytest.mark.parametrize(
    ("module", "cause"),
    [
        (lambda: nn.LazyLinear(2), "'weight' is lazy"),
        (lambda: nn.Linear(2, 2, device="meta"), "'weight' is on the meta device"),
        (lambda: nn.Linear(2, 2).to(torch.float8_e4m3fn), "'weight' has the unsupported type"),
    ],
)
def test_a_module_that_cannot_be_shared_is_refused(job, module, cause):
    model = module()
    with pytest.raises(ConfigurationError, match=cause):
        DistributedOptimizer(adam(model), model, job.config())


def test_a_layer_may_be_wrapped_but_not_replaced(job):
    model = network()
    with DistributedOptimizer(adam(model), model, job.config()) as optimizer:
        model[2] = head = nn.Sequential(model[2])
        train(model, optimizer, 1)
        model[2] = nn.Linear(16, 1)
        with pytest.raises(ConfigurationError, match=r"2\.weight.*left the module"):
            optimizer.finish()
        model[2] = head


def test_arguments_of_the_wrong_kind_are_named():
    model = network()
    with pytest.raises(ConfigurationError, match="Optimizer in the place of a Sequential"):
        DistributedOptimizer(model, adam(model))
    with pytest.raises(ConfigurationError, match="Module in the place of a generator"):
        DistributedOptimizer(adam(model), model.parameters())
    optimizer = DistributedOptimizer(adam(model), model)
    with pytest.raises(ConfigurationError, match="past losses"):
        optimizer.fast_forward(optim.lr_scheduler.ReduceLROnPlateau(optimizer))
