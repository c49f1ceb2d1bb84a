import itertools
import re
import threading
from collections import Counter
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, SequentialSampler, TensorDataset

from tests.torch_integration.jobs import PATIENCE, Job, network, regression_loss
from voidps import ConfigurationError, HandshakeError, JobFinishedError
from voidps.torch import DistributedOptimizer, ElasticLoader

SAMPLES = 50


def counting(config=None):
    """A step takes 1 from the weight of each sample in its batches."""
    model = nn.Embedding.from_pretrained(torch.zeros(SAMPLES, 1), freeze=False)
    return model, DistributedOptimizer(torch.optim.SGD(model.parameters(), 1), model, config)


def step(model, optimizer, *batches):
    optimizer.zero_grad()
    for batch in batches:
        model(batch).sum().backward()
    optimizer.step()


def times_trained(model):
    return (-model.weight).flatten().tolist()


@pytest.fixture(params=["alone", "in a job"])
def worker(request, tmp_path):
    if request.param == "alone":
        yield counting()
        return
    with Job(tmp_path) as job:
        model, optimizer = counting(job.config())
        with optimizer:
            yield model, optimizer


@pytest.mark.parametrize("driver", ["gradient_sharing", "averaging", "streaming"])
def test_workers_share_out_each_epoch(tmp_path, driver):
    def work(config):
        model, optimizer = counting(config)
        with optimizer:
            loader = ElasticLoader(range(SAMPLES), optimizer, 4, epochs=3, shuffle=True)
            all_have_leases.wait(PATIENCE)
            seen, progress = [], [loader.progress]
            for batch in loader:
                seen += [(loader.epoch, sample) for sample in batch.tolist()]
                step(model, optimizer, batch)
                progress.append(loader.progress)
            assert progress == sorted(progress)
            assert (progress[0], loader.progress) == (0, 1)
            optimizer.finish()
        return seen

    all_have_leases = threading.Barrier(3)
    with Job(tmp_path, 3, {driver: {}}) as job:
        seen = job.run(work)
    assert all(seen)
    assert sorted(itertools.chain(*seen)) == list(itertools.product(range(3), range(SAMPLES)))


@pytest.mark.parametrize("leaves_by", ["finish", "close"])
def test_what_a_break_leaves_goes_to_the_others(tmp_path, leaves_by):
    def work(config):
        model, optimizer = counting(config)
        with optimizer:
            loader = ElasticLoader(range(SAMPLES), optimizer, 2, epochs=2)
            both_have_leases.wait(PATIENCE)
            for number, batch in enumerate(loader):
                if config.rank == 1 and number == 2:
                    break
                step(model, optimizer, batch)
            getattr(optimizer, leaves_by if config.rank == 1 else "finish")()
        return times_trained(model)

    both_have_leases = threading.Barrier(2)
    with Job(tmp_path, 2) as job:
        assert job.run(work)[0] == [2] * SAMPLES


def test_accumulating_workers_step_on_what_is_left_after_the_loop(tmp_path):
    def work(config):
        model, optimizer = counting(config)
        with optimizer:
            batches = iter(ElasticLoader(range(SAMPLES), optimizer, 3))
            while group := list(itertools.islice(batches, 5)):
                step(model, optimizer, *group)
            optimizer.finish()
        return times_trained(model)

    with Job(tmp_path, 2) as job:
        assert job.run(work) == [[1] * SAMPLES] * 2


def test_a_stop_ends_everybodys_loop(tmp_path):
    def work(config):
        model, optimizer = counting(config)
        with optimizer:
            loader = ElasticLoader(range(SAMPLES), optimizer, epochs=10**9)
            for batch in itertools.islice(loader, None if config.rank else 3):
                step(model, optimizer, batch)
            optimizer.finish(stop=True)
        return loader.progress

    with Job(tmp_path, 2) as job:
        assert all(0 < progress < 1 for progress in job.run(work))


def test_alone_or_not_the_batches_are_those_of_a_plain_loader(worker):
    data = [{"x": torch.full((2,), i), "name": str(i)} for i in range(7)]
    loader = ElasticLoader(data, worker[1], batch_size=3, epochs=2)
    assert str(list(loader)) == str([*DataLoader(data, batch_size=3)] * 2)


def test_each_epoch_has_an_order_of_its_own_which_no_version_changes(worker):
    loader = ElasticLoader(range(7), worker[1], 3, epochs=2, shuffle=True, seed=5, drop_last=True)
    assert [(loader.epoch, batch.tolist()) for batch in loader] == [
        (0, [0, 1, 2]),
        (0, [3, 6, 5]),
        (1, [4, 1, 0]),
        (1, [3, 6, 2]),
    ]


def test_loading_ahead_in_other_processes(worker):
    model, optimizer = worker
    keywords = {"num_workers": 2, "persistent_workers": True, "collate_fn": torch.tensor}
    loader = ElasticLoader(range(SAMPLES), optimizer, 4, epochs=2, shuffle=True, **keywords)
    for batch in itertools.islice(loader, 5):
        step(model, optimizer, batch)
    assert loader.progress == 0.2
    for batch in loader:
        step(model, optimizer, batch)
    assert times_trained(model) == [2] * SAMPLES


def test_a_batch_that_was_only_looked_at_comes_again(worker):
    loader = ElasticLoader(range(SAMPLES), worker[1], batch_size=None)
    assert next(iter(loader)) == 0
    assert loader.progress == 0
    assert list(loader) == list(range(SAMPLES))


def test_a_batch_whose_step_is_skipped_does_not_come_again(worker):
    model, optimizer = worker
    loader, seen = ElasticLoader(range(SAMPLES), optimizer, batch_size=None), Counter()
    with pytest.warns(RuntimeWarning, match="skipped"):
        for sample in loader:
            seen[sample] += 1
            if sample % 2 == 0:  # GradScaler skips without a call
                model.weight.grad = torch.full_like(model.weight, torch.nan)
                optimizer.step()
    assert (seen, loader.progress) == (Counter(range(SAMPLES)), 1)


def test_a_loop_over_the_epochs_is_an_error_and_not_an_empty_epoch(worker):
    loader = ElasticLoader(range(SAMPLES), worker[1], 25)
    assert len(list(loader)) == 2
    with pytest.raises(ConfigurationError, match="pass epochs="):
        list(loader)
    with pytest.raises(TypeError, match=r"loader\.progress"):
        len(loader)


def test_a_loop_inside_the_loop_is_an_error():
    loader = ElasticLoader(range(SAMPLES), counting()[1], 25)
    with pytest.raises(ConfigurationError, match="second loop"):
        [next(iter(loader)) for _ in loader]


class Stream(IterableDataset):
    def __iter__(self):
        return iter(range(SAMPLES))

    def __len__(self):
        return SAMPLES


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"dataset": Stream()}, "files or shards"),
        ({"dataset": iter([1])}, "needs len"),
        ({"dataset": DataLoader(range(3))}, "replaces the DataLoader"),
        ({"dataset": []}, "no samples"),
        ({"batch_size": 51, "drop_last": True}, "less than one batch"),
        ({"optimizer": 32}, "second argument"),
        ({"sampler": SequentialSampler(range(3))}, "no sampler="),
        ({"batch_sampler": [[0]]}, "no batch_sampler="),
        ({"in_order": False}, "no in_order="),
        ({"batch_size": 0}, "batch_size must be"),
        ({"epochs": 1.5}, "epochs must be"),
        ({"epochs": 2**62}, "too many"),
        ({"shuffle": True, "seed": -1}, "seed must be"),
    ],
)
def test_what_cannot_work_is_refused(arguments, words):
    with pytest.raises(ConfigurationError, match=words):
        ElasticLoader(**{"dataset": range(SAMPLES), "optimizer": counting()[1]} | arguments)


def test_a_job_has_one_loader_on_which_all_agree(tmp_path):
    with Job(tmp_path) as job, counting(job.config(0))[1] as first:
        with pytest.raises(TypeError, match="num_wrokers"):
            ElasticLoader(range(SAMPLES), first, num_wrokers=2)
        ElasticLoader(range(SAMPLES), first, shuffle=True)
        with pytest.raises(ConfigurationError, match="only one"):
            ElasticLoader(range(SAMPLES), first)
        with counting(job.config(1))[1] as second:
            with pytest.raises(HandshakeError, match="seed=1 where the job has seed=0"):
                ElasticLoader(range(SAMPLES), second, shuffle=True, seed=1)
            loader = ElasticLoader(range(SAMPLES), second, shuffle=True)
        with pytest.raises(JobFinishedError):
            next(iter(loader))


def test_the_manuals_loop_trains():
    page = (Path(__file__).parents[2] / "docs" / "data.md").read_text()
    inputs = torch.randn(3000, 4, generator=torch.Generator().manual_seed(0))
    dataset, model = TensorDataset(inputs, inputs[:, :1] - inputs[:, 1:2]), network()
    names = {"torch": torch, "model": model, "dataset": dataset, "loss_function": nn.MSELoss()}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    assert regression_loss(model, 99) < 0.1 * regression_loss(network(), 99)
