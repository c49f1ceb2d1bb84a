import asyncio
import errno
import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.node.drivers import TALLY, Count, Tally
from tests.simulated import simulated
from voidps import ConfigurationError
from voidps.node import archive_earlier_run
from voidps.node.roles import saved_state
from voidps.node.roles.master import checkpointing
from voidps.node.storage import tensor_file
from voidps.testing import Cluster, MemoryNetwork


async def count(output, times, **settings):
    """One run, interrupted at its end. Gives the last reply."""
    async with Cluster(drivers=TALLY, shards=2, output=output, **settings) as cluster:
        worker = await cluster.worker()
        return [await worker.request(Count()) for _ in range(times)][-1]


def checkpoints(output):
    return sorted((output / "checkpoints").iterdir())


@pytest.mark.parametrize("copied", [0, saved_state.MAX_COPIED_BYTES])
@simulated
async def test_checkpoints_under_load_are_consistent_across_shards(tmp_path, monkeypatch, copied):
    monkeypatch.setattr(saved_state, "MAX_COPIED_BYTES", copied)
    settings = {"network": MemoryNetwork(delay=0.01, jitter=0.05), "checkpoint_every": 1}
    async with Cluster(drivers=TALLY, shards=3, output=tmp_path, **settings) as cluster:
        worker, seen = await cluster.worker(), set()

        async def load():
            for _ in range(15):
                await worker.request(Count())
                for marker in tmp_path.glob("checkpoints/*/master.xxh3"):
                    files = marker.parent.glob("shard-*.safetensors")
                    cells = np.hstack([load_file(file)["storage/cells"] for file in files])
                    assert cells.shape == (4, 6)
                    assert cells.min() == cells.max()
                    seen.add(cells.max())

        await asyncio.gather(*(load() for _ in range(4)))
    assert len(seen) >= 3
    assert len(list(tmp_path.glob("checkpoints/*/master.xxh3"))) == checkpointing.KEPT


@pytest.mark.parametrize("victim", ["master.safetensors", "shard-1.safetensors", "shard-0.xxh3"])
@simulated
async def test_resuming_falls_back_past_a_damaged_checkpoint(tmp_path, caplog, victim):
    await count(tmp_path, 2)
    assert await count(tmp_path, 3, resume=True) == 5
    path = checkpoints(tmp_path)[-1] / victim
    damaged = bytearray(path.read_bytes())
    damaged[-3] ^= 1
    path.write_bytes(damaged)
    assert await count(tmp_path, 1, resume=True) == 3
    assert "damaged" in caplog.text


@simulated
async def test_a_full_disk_costs_the_checkpoint_and_not_the_job(tmp_path, monkeypatch, caplog):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    async with Cluster(drivers=TALLY, shards=2, output=tmp_path, checkpoint_every=1) as cluster:
        worker = await cluster.worker()
        with monkeypatch.context() as patch:
            patch.setattr(tensor_file.TensorWriter, "write", full)
            await asyncio.sleep(2.5)
            assert await worker.request(Count()) == 1
        summary = await cluster.finish()
    assert (summary["outcome"], summary["checkpoints_failed"]) == ("finished", 2)
    assert "No space left" in caplog.text
    assert not list(tmp_path.rglob("*.partial"))


@simulated
async def test_a_new_run_keeps_the_earlier_one(tmp_path, monkeypatch):
    monkeypatch.setattr(Tally, "result_files", lambda _, config: [config.output / "tally.txt"])
    await count(tmp_path, 2)
    (tmp_path / "tally.txt").write_text("2")
    earlier = (tmp_path / "summary.json").read_text()
    assert json.loads(earlier)["outcome"] == "interrupted"
    assert await count(tmp_path, 1) == 1
    assert (tmp_path / "earlier/1/summary.json").read_text() == earlier
    assert (tmp_path / "earlier/1/tally.txt").read_text() == "2"
    assert await count(tmp_path / "earlier/1", 1, resume=True) == 3


@simulated
async def test_resuming_needs_a_run(tmp_path):
    with pytest.raises(ConfigurationError, match="no run to resume"):
        await count(tmp_path, 1, resume=True)


@simulated
async def test_a_state_that_no_header_could_hold_is_resumed(tmp_path, monkeypatch):
    text, loaded = "x" * (tensor_file.MAX_HEADER_BYTES + 1), []
    monkeypatch.setattr(Tally, "save_state", lambda _: {"text": text})
    monkeypatch.setattr(Tally, "load_state", lambda _, state: loaded.append(state["text"] == text))
    async with Cluster(drivers=TALLY, output=tmp_path):
        pass
    monkeypatch.setattr(Tally, "save_state", lambda _: {})
    async with Cluster(drivers=TALLY, output=tmp_path, resume=True):
        assert loaded == [True]
    shutil.rmtree(tmp_path)


@simulated
async def test_a_checkpoint_that_would_not_open_is_refused(tmp_path, monkeypatch, caplog):
    await count(tmp_path, 1)
    with monkeypatch.context() as patch:
        patch.setattr(tensor_file, "MAX_HEADER_BYTES", 100)
        await count(tmp_path, 1, resume=True)
    assert "would not open again" in caplog.text
    assert await count(tmp_path, 1, resume=True) == 2


@pytest.mark.parametrize("dtype", ["bool", "bfloat16", "complex64", "complex128", ">i4"])
@pytest.mark.parametrize("shape", [(), (0, 3), (5, 3)])
def test_any_array_comes_back_from_a_tensor_file(tmp_path, monkeypatch, dtype, shape):
    monkeypatch.setattr(tensor_file, "BLOCK_BYTES", 16)
    array = np.arange(np.prod(shape)).reshape(shape).astype(tensor_file.dtype_named(dtype))
    path, native = tmp_path / "file", array.dtype.newbyteorder("=")
    writer = tensor_file.TensorWriter(path, {"a": tensor_file.Form(native, shape)}, {})
    writer.write(np.asfortranarray(array).reshape(shape))
    writer.commit()
    assert np.array_equal(tensor_file.SavedTensor(native, shape, path, "a").read(), array)


@pytest.mark.parametrize("shards", [0, 2])
@simulated
async def test_a_run_with_only_damaged_checkpoints_is_not_started_over(tmp_path, shards):
    async with Cluster(drivers=TALLY, shards=shards, output=tmp_path) as cluster:
        await (await cluster.worker()).request(Count())
    [marker] = tmp_path.glob("checkpoints/*/master.xxh3")
    marker.write_text("0")
    with pytest.raises(ConfigurationError, match="cannot be resumed"):
        async with Cluster(drivers=TALLY, shards=shards, output=tmp_path, resume=True) as cluster:
            await cluster.master.get_vector("cells")
    assert marker.exists()


def test_a_users_own_folders_are_not_taken_for_an_earlier_run(tmp_path):
    for name in ("logs/mine.txt", "checkpoints/mine.pt", "summary.json"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("mine")
    assert [path.name for path in archive_earlier_run(tmp_path).iterdir()] == ["summary.json"]
