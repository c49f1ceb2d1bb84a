"""The examples. A process takes seconds to import a library, so only one test starts any."""

import contextlib
import os
import re
import runpy
import sys
from pathlib import Path

import pytest
from safetensors.torch import load_file

from tests.benchmarks import stand_ins
from tests.launch.commands import Job
from tests.libraries.jobs import STREAMING, streaming_job
from tests.node.test_metrics import reports
from voidps import VoidConfiguration

ROOT = Path(__file__).parents[2]


@pytest.fixture
def job(tmp_path):
    with contextlib.closing(Job(tmp_path)) as job:
        yield job


@pytest.mark.lengthy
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
        PYTHONPATH=f"{ROOT}:{ROOT / 'examples'}:{os.environ['PYTHONPATH']}",
        ACCELERATE_USE_CPU="true",  # or, without a GPU, it would not look for a process group
    )
    assert run.ends_with(0).count("a process group: False") == 2
    adapter = load_file(job.folder / "runs" / "lora_adapter" / "adapter_model.safetensors")
    assert [each.tolist() for each in adapter.values()] == [
        each.tolist() for each in job.model().values()
    ]
    assert job.summary()["identical"]


@pytest.mark.filterwarnings("ignore:The number of training batches")
def test_the_lightning_example_learns(tmp_path, monkeypatch, capsys):
    with streaming_job(tmp_path, workers=1) as job:
        for name, value in (job.config().to_env() | stand_ins.fashion(tmp_path)).items():
            monkeypatch.setenv(name, str(value))
        monkeypatch.syspath_prepend(ROOT / "examples")
        monkeypatch.setattr(sys, "argv", ["example", f"--logs={tmp_path}", "--epochs=1"])
        script = VoidConfiguration.from_yaml(ROOT / "configs" / "lightning_fashion.yaml").script
        runpy.run_path(script, run_name="__main__")
    assert float(re.search(r"test accuracy: ([\d.]+)%", capsys.readouterr().out)[1]) > 50
    assert [step for _, step, each in reports(job.saved.parent) if "accuracy" in each] == [16]
    assert len(list(tmp_path.glob("lightning_logs/*/checkpoints/*.ckpt"))) == 1
