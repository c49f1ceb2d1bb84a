"""Mixed precision and streams on a GPU. Other tests get a GPU through `device`."""

import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

from tests.torch_integration.conftest import needs_cuda
from tests.torch_integration.jobs import DRIVERS, Job, assert_same
from voidps.torch import DistributedOptimizer

SCRIPT = """
import sys, torch
from torch import nn
from voidps.torch import DistributedOptimizer

folder, precision = sys.argv[1:]
stored = torch.bfloat16 if precision == "bfloat16" else torch.float32
model = nn.Sequential(
    nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.Flatten(), nn.Linear(32 * 36, 3)
).to("cuda", stored, memory_format=torch.channels_last)
forward = torch.compile(model) if precision == "compiled" else model
scaler = torch.amp.GradScaler(init_scale=2.0**24, enabled=precision == "float16")

def examples(count):
    images = torch.randn(count, 3, 8, 8, device="cuda")
    return images.to(stored), images.mean((2, 3)).argmax(1)

with DistributedOptimizer(torch.optim.AdamW(model.parameters(), fused=True), model) as optimizer:
    torch.manual_seed(optimizer.server.rank)
    for _ in range(300):
        images, labels = examples(64)
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.float16 if precision == "float16" else torch.bfloat16):
            loss = nn.functional.cross_entropy(forward(images), labels)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    optimizer.finish()

images, labels = examples(2000)
accuracy = (model.eval()(images).argmax(1) == labels).float().mean().item()
torch.save((model.state_dict(), accuracy, scaler.get_scale()), f"{folder}/{optimizer.server.rank}")
"""


@needs_cuda
@pytest.mark.parametrize("precision", ["float16", "bfloat16", "compiled"])
@pytest.mark.parametrize("driver", ["gradient_sharing", "streaming"])
def test_three_workers_train_in_mixed_precision(tmp_path, driver, precision):
    (tmp_path / "train.py").write_text(SCRIPT)
    job = tmp_path / "job.yaml"
    settings = f"workers: 3\nscript: train.py\noutput: out\ndrivers: {driver}\n"
    job.write_text(settings + f"args: ['{tmp_path}', {precision}]")
    subprocess.run([sys.executable, "-m", "voidps", "run", job], check=True)
    for rank in range(3):
        state, accuracy, scale = torch.load(tmp_path / str(rank), map_location="cpu")
        assert_same(dict(state), load_file(tmp_path / "out" / "model.safetensors"))
        assert accuracy > 0.8
        assert scale < 2**24, "no step overflowed, so none was skipped"


@needs_cuda
@pytest.mark.parametrize("driver", DRIVERS)
def test_a_step_that_is_still_queued_on_the_callers_stream_is_waited_for(tmp_path, driver):
    device = torch.device("cuda", torch.cuda.device_count() - 1)
    with torch.cuda.stream(torch.cuda.Stream(device)), Job(tmp_path, 1, DRIVERS[driver]) as job:
        model = torch.nn.ParameterList([torch.zeros(40_000, device=device)])
        plain, busy = torch.optim.SGD(model.parameters(), 1), torch.eye(4096, device=device)

        def keep_the_stream_busy(*_):
            for _ in range(10):
                busy @ busy

        plain.register_step_pre_hook(keep_the_stream_busy)
        with DistributedOptimizer(plain, model, job.config()) as optimizer:
            for step in range(1, 41):
                model[0].grad = torch.ones_like(model[0])
                optimizer.step()
                torch.testing.assert_close(model[0].data, torch.full_like(model[0], -step))
            optimizer.finish()
    torch.testing.assert_close(load_file(job.saved)["0"], torch.full((40_000,), -40.0))
