"""One script that trains several models in turn."""

import json
import os
import re
import signal
import sys

from safetensors.numpy import load_file

from tests.launch.test_node import start_master, start_worker
from voidps.node.storage.output import archive_earlier_run

# The first two models have the same layout, so only their runs keep them apart.
FOLDS = """\
import os, pathlib, time
import numpy as np
from voidps import VoidConfiguration
from voidps.blocking import ModelParameterServer

for fold in range(3):
    params = {"count": np.zeros(2 + fold // 2, np.float32)}
    with ModelParameterServer(VoidConfiguration.from_env(), params) as server:
        for step in range(server.start_position[0], 4):
            params["count"][server.rank] += 1 + fold
            server.sync()
            if (fold, step) == (1, 1) and os.environ.get("GATE"):
                print(f"rank {server.rank} waits as {os.getpid()}.", flush=True)
                while not pathlib.Path(os.environ["GATE"]).exists():
                    time.sleep(0.02)
        server.finish()
    print(f"rank {server.rank} wrote {server.config.output.name}.", flush=True)
"""
MODELS = {".": [4, 4], "run-2": [8, 8], "run-3": [12, 12, 0]}


def models(output):
    return {
        name: load_file(output / name / "model.safetensors")["count"].tolist() for name in MODELS
    }


def test_each_run_has_its_own_files_through_a_crash_of_the_master_and_a_resume(job):
    job.write(FOLDS, workers=2)
    run = job.run(GATE=job.gate)
    run.expect("waits", 2)
    run.hosted("master")[0].kill()
    run.expect("rejoined the master", 2)
    run.process.send_signal(signal.SIGTERM)
    run.ends_with(130)
    assert job.summary()["outcome"] == "finished"
    assert json.loads((job.output / "run-2/summary.json").read_text())["outcome"] == "interrupted"

    assert "run-3" in job.run("--resume").ends_with(0).splitlines()[-1]
    assert models(job.output) == MODELS


def test_a_worker_that_dies_in_a_later_run_is_not_taken_for_one_of_it(job):
    job.write(FOLDS, workers=2)
    run = job.run(GATE=job.gate)
    os.kill(int(run.expect(r"rank 1 waits as (\d+)\.")[0]), signal.SIGKILL)
    run.expect("the job is at its model number 2, and this script at number 1")
    job.gate.touch()
    assert "last run has failed" in run.ends_with(1)
    assert load_file(job.output / "run-2/model.safetensors")["count"][0] == 8


def test_nodes_started_by_hand_keep_their_ranks(job):
    job.write(FOLDS, workers=2, master="127.0.0.1:0")
    master, address = start_master(job)
    outputs = [each.ends_with(0) for each in [start_worker(job, address) for _ in range(2)]]
    master.ends_with(0)
    assert sorted(re.findall(r"rank (\d) wrote", each) for each in outputs) == [
        ["0"] * 3,
        ["1"] * 3,
    ]
    assert models(job.output) == MODELS

    archive_earlier_run(job.output)
    assert models(job.output / "earlier/1") == MODELS and not (job.output / "run-2").exists()


def test_under_torchrun(job):
    job.write(FOLDS)
    torchrun = (sys.executable, "-m", "torch.distributed.run")
    flags = ("--nproc-per-node", 2, "--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0")
    flags += ("--local-addr", "127.0.0.1")
    job.start(*flags, "train.py", program=torchrun, VOIDPS_JOB="job.yaml").ends_with(0)
    assert models(job.output) == MODELS
    assert job.summary()["identical"]
