import re
from pathlib import Path

import pytest
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from torch import nn

from tests.libraries.jobs import Seen, assert_holds_final_model, streaming_job
from tests.torch_integration.jobs import network, regression_loss, train
from voidps.torch import DistributedOptimizer

PAGE = (Path(__file__).parents[2] / "docs" / "transformers.md").read_text()
RECIPE = re.search(r"## Accelerate.*?```python\n(.*?)```", PAGE, re.DOTALL)[1]
INPUTS = torch.randn(640, 4, generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def fresh_state():
    AcceleratorState._reset_state(reset_partial_state=True)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_the_recipe_splits_the_data_and_learns(tmp_path):
    def work(config):
        def loss_function(outputs, targets):
            seen.note(config.rank, 0, targets[:, 1].int().tolist())
            return nn.functional.mse_loss(outputs, targets[:, :1])

        names = {"torch": torch, "model": network(), "loss_function": loss_function}
        names |= {"dataset": list(zip(INPUTS, targets, strict=True)), "config": config}
        exec(recipe, names)
        return names["model"]

    # Threads have one environment, so each is handed its job.
    recipe, seen = re.sub(r"^config = .*", "", RECIPE, flags=re.MULTILINE), Seen()
    targets = torch.stack([INPUTS[:, 0] - INPUTS[:, 1], torch.arange(640)], 1)
    Accelerator(mixed_precision="bf16")  # two threads must not both set up its state
    with streaming_job(tmp_path) as job:
        models = job.run(work)
    assert sorted(seen.by_epoch[0]) == sorted(3 * list(range(640)))
    for model in models:
        assert_holds_final_model(job, model.state_dict())
        assert regression_loss(model, 99) < 0.1 * regression_loss(network(), 99)


def test_a_loop_without_an_elastic_loader_is_warned_of(tmp_path):
    def work(config):
        model = network()
        with DistributedOptimizer(torch.optim.SGD(model.parameters()), model, config) as shared:
            train(model, accelerator.prepare(shared), 2)
            shared.finish()

    accelerator = Accelerator()
    with streaming_job(tmp_path) as job:
        with pytest.warns(RuntimeWarning, match="same batches.*ElasticLoader"):
            job.run(work)
