"""`voidps run` on jobs that go well, and on jobs that cannot."""

import json
import re
import socket
from pathlib import Path

import numpy as np
import pytest

from tests.launch.commands import COUNTER

ROOT = Path(__file__).parents[2]

PLUGIN = """\
from dataclasses import dataclass
import numpy as np
from voidps import BaseTrainer, DotAggregation, DriverOptions, TrainingMessage

@dataclass(frozen=True)
class Batch(TrainingMessage):
    x: np.ndarray
    y: np.ndarray

class LeastSquares(BaseTrainer):
    target_message_class = Batch

    class Options(DriverOptions):
        features: int
        rate: float = 0.1

    async def init(self, context):
        await super().init(context)
        self.columns = context.my_slice(self.options.features)
        width = self.columns.stop - self.columns.start
        self.w = context.storage.add("w", np.zeros(width))

    async def pick_training(self, batch):
        self.contribute(batch, DotAggregation, batch.x[:, self.columns] @ self.w)

    async def aggregation_finished(self, dot):
        batch = dot.message
        error = dot.result - batch.y
        self.w -= self.options.rate * error @ batch.x[:, self.columns] / len(error)
        await self.finish_training(batch, reply=float(error @ error))
"""
PLUGIN_SCRIPT = """\
import asyncio, os
import numpy as np
from linear import Batch
from voidps import Frame, NodeRole, VoidConfiguration, VoidParameterServer

async def main():
    async with VoidParameterServer(VoidConfiguration.from_env(), NodeRole.WORKER) as node:
        x = np.random.default_rng(0).normal(size=(64, 8))
        batch = Batch(x, x @ np.arange(8))
        first = await node.request(batch)
        print("trained", flush=True)
        while os.environ.get("GATE") and not os.path.exists(os.environ["GATE"]):
            await asyncio.sleep(0.02)
        losses = await node.request(Frame([batch] * 200))
        assert losses[-1] < first
        print("w is", np.round(await node.get_vector("w")).astype(int).tolist())

asyncio.run(main())
"""


def write_plugin_job(job, **settings):
    (job.folder / "linear.py").write_text(PLUGIN)
    job.write(PLUGIN_SCRIPT, drivers={"linear:LeastSquares": {"features": 8}}, **settings)


def accuracy(output):
    return float(re.search(r"\[worker 0\] test accuracy: ([\d.]+)%", output)[1])


def test_the_starter_job_runs_under_either_driver_and_keeps_the_earlier_run(job):
    job.start("init", ".").ends_with(0)
    output = job.run().ends_with(0)
    assert accuracy(output) > 95
    assert "All copies of the model are identical" in output
    assert "test accuracy" in (job.output / "logs" / "worker-0.log").read_text()
    first = job.model()["w"]

    path = job.folder / "job.yaml"
    path.write_text(path.read_text().replace("gradient_sharing", "averaging"))
    assert accuracy(job.run().ends_with(0)) > 95
    assert job.summary()["identical"]
    assert [worker["steps"] for worker in job.summary()["workers"]] == [300, 300]
    assert first.tobytes() in (job.output / "earlier" / "1" / "model.safetensors").read_bytes()
    assert (job.output / "earlier" / "1" / "logs" / "worker-0.log").exists()


def test_the_demo(job):
    run = job.start("run", ROOT / "configs" / "digits.yaml", "--set", f"output={job.output}")
    output = run.ends_with(0)
    assert accuracy(output) >= 95
    assert float(re.search(r"([\d.]+)% saved", output)[1]) > 90
    assert "All copies of the model are identical" in output


@pytest.mark.parametrize("shards", [0, 1, 3])
def test_a_plugin_beside_the_job_file(job, shards):
    write_plugin_job(job, shards=shards)
    run = job.start("run", job.folder / "job.yaml")
    assert "[worker 0] w is [0, 1, 2, 3, 4, 5, 6, 7]" in run.ends_with(0)
    np.testing.assert_allclose(job.model()["w"], np.arange(8), atol=1e-2)


def test_a_killed_shard_is_named_and_the_job_starts_again(job):
    write_plugin_job(job, shards=1)
    run = job.run(GATE=job.gate)
    run.expect("trained")
    run.hosted("shard")[0].kill()
    run.expect(r"shard 0 died \(killed by SIGKILL\); restarting every node")
    run.expect("trained", 2)
    job.gate.touch()
    run.ends_with(0)
    np.testing.assert_allclose(job.model()["w"], np.arange(8), atol=1e-2)


def test_a_job_in_which_nothing_was_trained_fails(job):
    script = (
        "import json, os, sys; print(json.dumps([os.environ['MKL_NUM_THREADS'], sys.argv[1:]]))"
    )
    job.write(script, workers=2, args=["a b", "$HOME", "1e-3"])
    output = job.run(OMP_NUM_THREADS=7, MKL_NUM_THREADS="").ends_with(1)
    assert json.loads(re.search(r"\[worker 1\] (.*)", output)[1]) == ["7", ["a b", "$HOME", "1e-3"]]
    assert "nothing was trained" in output
    assert job.summary()["outcome"] == "failed"


def test_a_worker_that_keeps_crashing_fails_the_job_with_its_traceback(job):
    crash = "import os\nif os.environ['VOIDPS_RANK'] == '1':\n    raise OSError('no data')\n"
    job.write(crash + COUNTER, workers=2, max_restarts=2)
    output = job.run().ends_with(1)
    assert (job.output / "logs" / "worker-1.log").read_text().count("OSError: no data") == 3
    assert "worker 1 failed after 2 restarts: OSError: no data" in output
    assert "Traceback" in output.partition("rank 0 ends with [20.0, 0.0]")[2]
    assert job.summary()["outcome"] == "failed"


def test_a_script_that_fails_after_the_end_fails_the_job_and_keeps_the_model(job):
    job.write(COUNTER + "raise OSError('cannot save the plot')")
    output = job.run().ends_with(1)
    assert "restarting" not in output
    assert job.summary()["outcome"] == "failed"
    assert job.model()["count"].tolist() == [20]


def test_a_worker_with_another_model_is_not_retried(job):
    job.write(COUNTER.replace("config.workers,", "config.workers + config.rank,"), workers=2)
    output = job.run().ends_with(1)
    assert re.search("HandshakeError: .*count", output)
    assert "restarting" not in output


def test_a_taken_port_is_named(job):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        job.write(master=address)
        output = job.run().ends_with(2)
    assert address in output
    assert "Traceback" not in output
    assert "restarting" not in output


def test_a_module_of_a_package_runs_from_any_directory(job):
    (package := job.folder / "project" / "package").mkdir(parents=True)
    (package / "__init__.py").write_text("NAME = 'the right one'")
    (package / "train.py").write_text(
        "from . import NAME; import sys; print(NAME, sys.argv[1:])\n" + COUNTER
    )
    (job.folder / "package.py").write_text("raise ImportError('not this one')")
    (package.parent / "job.yaml").write_text("module: package.train\nargs: [-m, 1e-3]")
    assert "the right one ['-m', '1e-3']" in job.start("run", "project/job.yaml").ends_with(0)
    assert (package.parent / "runs/job/model.safetensors").exists()
