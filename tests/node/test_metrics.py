import asyncio
import json
import sys

import numpy as np
import pytest

from tests.disks import full_disk
from tests.simulated import simulated
from voidps import ConfigurationError, VoidConfiguration
from voidps.launch.preflight import check_job
from voidps.node.metrics import history
from voidps.testing import Cluster


def lines(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def reports(folder):
    every = (report for line in lines(folder) for report in line["reports"])
    return [(report["rank"], report["step"], report["figures"]) for report in every]


def events(folder):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    return EventAccumulator(str(folder / "tensorboard" / "worker-0")).Reload()


def a_worker(cluster):
    return cluster.model_server({"w": np.zeros(4, np.float32)}, rank=0)


async def train(worker, steps, pause=0.0):
    for step in steps:
        worker.params["w"] += 1
        await worker.sync()
        worker.report(loss=step / 2)
        await asyncio.sleep(pause)


@simulated
async def test_every_figure_reaches_the_file_and_tensorboard_with_its_step(tmp_path):
    async with Cluster(output=tmp_path, tensorboard=True) as cluster, a_worker(cluster) as worker:
        await train(worker, range(1, 301), pause=0.01)
        worker.report(step=7, note='"größer"\n', ratio=float("inf"))
        await worker.finish()
        await cluster.finish()
        worker.report(accuracy=0.75)
    assert reports(tmp_path) == [
        *((0, step, {"loss": step / 2}) for step in range(1, 301)),
        (0, 7, {"note": '"größer"\n', "ratio": "inf"}),
        (0, 300, {"accuracy": 0.75}),
    ]
    assert lines(tmp_path)[-1]["state"] == "finished"
    read = events(tmp_path)
    assert [(each.step, each.value) for each in read.Scalars("loss")] == [
        (step, step / 2) for step in range(1, 301)
    ]
    assert read.Scalars("accuracy")[0].value == 0.75
    assert read.Tensors("note")[0].tensor_proto.string_val == ['"größer"\n'.encode()]


@simulated
async def test_a_stop_loses_no_figures(tmp_path):
    with pytest.raises(asyncio.CancelledError):
        async with Cluster(output=tmp_path) as cluster, a_worker(cluster) as worker:
            await train(worker, range(1, 6))
            await cluster.master.interrupt()
            await asyncio.sleep(1.5)  # these reach the master after its last line
            assert not reports(tmp_path)
            await train(worker, range(6, 9))
            await cluster.master.__aexit__()
            await asyncio.sleep(0.1)
            assert len(reports(tmp_path)) == 5
            raise asyncio.CancelledError
    assert [step for _, step, _ in reports(tmp_path)] == list(range(1, 9))


@simulated
async def test_figures_wait_for_room_on_the_disk(tmp_path, caplog):
    async with Cluster(output=tmp_path, tensorboard=True) as cluster, a_worker(cluster) as worker:
        with full_disk(tmp_path) as refused:
            await train(worker, range(1, 21), pause=0.5)
        await worker.finish()
        assert (await cluster.finish())["outcome"] == "finished"
    assert {path.name[:7] for path in refused} >= {"metrics", "events."}
    assert caplog.text.count("metrics.jsonl for now: No space") == 1
    assert [step for _, step, _ in reports(tmp_path)] == list(range(1, 21))
    assert len(events(tmp_path).Scalars("loss")) == 20


def test_a_full_file_is_thinned_evenly_and_keeps_a_rare_figure_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(history, "LIMIT", 60_000)
    path = tmp_path / "metrics.jsonl"
    for second in range(3000):
        names = ["loss"] * 3 + ["accuracy"] * (second % 300 == 0)
        head = {"time": second, "role": "worker", "rank": 0, "step": second}
        reported = [head | {"figures": {name: 1}} for name in names]
        history.append_line(path, {"time": second, "padding": "x" * 300}, reported)
        assert path.stat().st_size <= 60_000
    steps = {
        name: [step for _, step, figures in reports(tmp_path) if name in figures]
        for name in ("loss", "accuracy")
    }
    assert steps["accuracy"] == list(range(0, 3000, 300))
    assert steps["loss"] == sorted(steps["loss"])
    assert np.diff([0, *steps["loss"], 3000]).max() < 40
    assert np.diff([0, *(line["time"] for line in lines(tmp_path)), 3000]).max() < 500


def test_half_a_line_from_a_power_cut_spoils_no_other(tmp_path):
    path = tmp_path / "metrics.jsonl"
    path.write_text('{"time": 1, "sta')
    history.append_line(path, {"time": 2}, [])
    assert history.last_status(path) == {"time": 2}


async def test_a_job_that_wants_tensorboard_is_refused_without_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    config = VoidConfiguration(output=tmp_path, tensorboard=True)
    with pytest.raises(ConfigurationError, match=r"voidps\[tensorboard\]"):
        check_job(config)
    with pytest.raises(ConfigurationError, match=r"voidps\[tensorboard\]"):
        await Cluster(config).__aenter__()
    assert not list(tmp_path.iterdir())
