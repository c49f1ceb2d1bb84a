import re
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import nn
from torch.utils.data import TensorDataset

from tests.torch_integration.jobs import Job, assert_same, network, regression_loss, weights

PAGE = (Path(__file__).parents[2] / "docs" / "pytorch.md").read_text()


def test_the_pages_first_loop_trains_in_a_job(tmp_path, monkeypatch):
    inputs = torch.randn(300 * 32, 4, generator=torch.Generator().manual_seed(0))
    model, dataset = network(), TensorDataset(inputs, inputs[:, :1] - inputs[:, 1:2])
    names = {"torch": torch, "model": model, "dataset": dataset, "loss_function": nn.MSELoss()}
    with Job(tmp_path) as job:
        for name, value in job.config().to_env().items():
            monkeypatch.setenv(name, value)
        exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], names)
    assert regression_loss(model, 99) < 0.5 * regression_loss(network(), 99)
    assert_same(load_file(job.saved), weights(model))
