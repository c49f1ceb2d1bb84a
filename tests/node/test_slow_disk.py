import asyncio

from tests.replica.jobs import EXACT, add_ones, zeros
from tests.simulated import simulated
from voidps.node.roles.master.run_files import RunFiles
from voidps.testing import Cluster


@simulated
async def test_recovery_waits_for_a_worker_whose_return_is_still_being_recorded(
    tmp_path, monkeypatch
):
    save_record = RunFiles.save_record

    async def on_a_slow_disk(files):
        await asyncio.sleep(1.5)
        await save_record(files)

    async with Cluster(drivers=EXACT, output=tmp_path) as cluster:
        async with cluster.model_server(zeros()) as server:
            await add_ones(server, 10, pause=0.1)
            monkeypatch.setattr(RunFiles, "save_record", on_a_slow_disk)
            cluster.config = cluster.config.replace(checkpoint_every=1)
            await cluster.restart_master()
            await add_ones(server, 10, pause=0.1)
            assert set(server.params["w"]) == {20}
