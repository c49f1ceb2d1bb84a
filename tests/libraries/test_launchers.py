"""Real processes. Each imports a library, which takes seconds, so there are few."""

import contextlib
import re
import sys
from pathlib import Path

import pytest
from safetensors.torch import load_file

from tests.benchmarks import stand_ins
from tests.launch.commands import Job
from tests.libraries.jobs import STREAMING
from tests.node.test_metrics import reports

ROOT = Path(__file__).parents[2]


@pytest.fixture
def job(tmp_path):
    with contextlib.closing(Job(tmp_path)) as job:
        yield job


def test_the_lora_example_makes_no_process_group_under_torchrun(job):
    model = stand_ins.language_model(job.folder)["LANGUAGE_MODEL"]
    (job.folder / "text").write_text("the quick brown fox jumps over the lazy dog. " * 20)
    script = (
        "import torch, transformers_lora\n"
        "transformers_lora.main()\n"
        "print('a process group:', torch.distributed.is_initialized())"
    )
    job.write(script, drivers=STREAMING)
    flags = ("--nproc-per-node", 2, "--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0")
    run = job.start(
        *(
            *flags,
            "--local-addr",
            "127.0.0.1",
            "train.py",
            "text",
            "--model",
            model,
            "--length",
            16,
        ),
        program=(sys.executable, "-m", "torch.distributed.run"),
        VOIDPS_JOB="job.yaml",
        PYTHONPATH=f"{ROOT}:{ROOT / 'examples'}",
        ACCELERATE_USE_CPU="true",  # or, without a GPU, it would not look for a process group
    )
    assert run.ends_with(0).count("a process group: False") == 2
    adapter = load_file(job.folder / "runs" / "lora_adapter" / "adapter_model.safetensors")
    assert [each.tolist() for each in adapter.values()] == [
        each.tolist() for each in job.model().values()
    ]
    assert job.summary()["identical"]


def test_the_lightning_example_learns_under_voidps_run(job):
    config = ROOT / "configs" / "lightning_fashion.yaml"
    run = job.start("run", config, f"--set=output={job.output}", **stand_ins.fashion(job.folder))
    assert float(re.search(r"test accuracy: ([\d.]+)%", run.ends_with(0))[1]) > 90
    validated = [(rank, step) for rank, step, each in reports(job.output) if "accuracy" in each]
    assert sorted(validated) == [(rank, step) for rank in (0, 1) for step in (8, 16, 24)]
    assert len(list(job.folder.glob("runs/lightning_logs/*/checkpoints/*.ckpt"))) == 1
