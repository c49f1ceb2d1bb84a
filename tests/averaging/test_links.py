"""Averaging with default options, over slow links."""

import asyncio

import numpy as np
import pytest

from tests.averaging.jobs import adding, averaging_job, new_job
from tests.replica.jobs import add_ones, together
from tests.simulated import simulated
from voidps.averaging import sums
from voidps.replica.log.protocol import LARGE
from voidps.replica.worker import uplink
from voidps.testing import Cluster

MBIT = 125_000


def now():
    return asyncio.get_running_loop().time()


def model(size):
    return lambda: {"w": np.zeros(size, np.float32)}


@pytest.fixture
def small_segments(monkeypatch):
    monkeypatch.setattr(sums, "SEGMENT", 5000)
    monkeypatch.setattr(uplink, "WINDOW_BYTES", 40_000)


@simulated
async def test_on_equally_slow_links_all_upload_at_once_and_all_count():
    size, rate = 1_100_000, MBIT / 2
    upload_seconds = 4 * size / rate
    assert 4 * size > LARGE

    async def script(server, params):
        job.network.throttle(f"worker{server.rank}", up=rate)
        await adding((1, 2, 3, 6)[server.rank], 20)(server, params)

    async with averaging_job(4) as job:
        assert upload_seconds > job.master.driver.options.round_timeout
        final = await job.run(*[script] * 4, params=model(size))
        assert job.master.stats["rounds"] == 1
    assert (final["w"] == 60).all()
    assert upload_seconds < now() < 1.2 * upload_seconds


@simulated
async def test_one_slow_link_costs_the_others_under_a_tenth_of_their_speed():
    seconds = []

    async def quick(server, params):
        began = now()
        await adding(1, 400, seconds=0.03)(server, params)
        seconds.append(now() - began)

    async def while_the_others_train(server, params):
        while not seconds:
            await adding(1, 1, seconds=0.03)(server, params)

    async with averaging_job(4) as job:
        job.network.throttle("worker3", up=MBIT, down=MBIT)
        await job.run(quick, quick, quick, while_the_others_train, params=model(100_000))
        assert job.master.stats["carried_submissions"] > 0
    assert max(seconds) < 400 * 0.03 / 0.9


@simulated
async def test_a_slow_downlink_is_waited_for_only_once():
    seconds = []

    async def quick(server, params):
        await adding(1, 40, seconds=0.03)(server, params)
        began = now()
        await adding(1, 200, seconds=0.03)(server, params)
        seconds.append(now() - began)

    async with averaging_job(2) as job:
        job.network.throttle("worker1", down=MBIT)
        await job.run(quick, adding(1, 100, seconds=0.03), params=model(100_000))
        assert job.master.stats["carried_submissions"] > 0
    assert seconds[0] < 200 * 0.03 / 0.9


@simulated
async def test_each_segment_of_an_upload_that_spans_rounds_counts_once(small_segments):
    async with averaging_job(2) as job:
        job.network.throttle("worker1", up=MBIT)
        final = await job.run(adding(1, 200, seconds=0.03), adding(3, 20), params=model(100_000))
        assert job.master.stats["carried_submissions"] == 1
    assert (final["w"] == 9 * 20 + (20 + 60) / 2).all()


@simulated
async def test_a_master_that_dies_with_half_an_upload_in_its_log_is_sent_only_the_rest(
    small_segments, tmp_path
):
    job = new_job(2, output=tmp_path)
    job.network.throttle("worker1", up=MBIT / 2)

    async def masters():
        first = job.new_master()
        await first.launch()
        await asyncio.sleep(4)
        slow = first.driver.ledger.last_of_rank(1)
        assert (slow.sequence > 1, slow.steps, slow.iteration) == (True, 0, 0)
        job.network.kill("master", reset=True)
        async with job.new_master(resume=True) as second:
            await second.finish()
        await first.shutdown()

    scripts = adding(1, 200, seconds=0.05), adding(3, 20)
    final, _ = await asyncio.gather(job.run(*scripts, params=model(100_000)), masters())
    assert (final["w"] == 9 * 20 + (20 + 60) / 2).all()


@simulated
async def test_a_busy_master_has_to_buffer_only_a_few_segments_of_each_upload(small_segments):
    async def script(server, params):
        async with job.master.driver.context.exclusive():
            job.network.peak_unread_bytes = 0
            sync = asyncio.create_task(adding(1, 20)(server, params))
            await asyncio.sleep(5)
            assert 0 < job.network.peak_unread_bytes < 2 * uplink.WINDOW_BYTES
        await sync

    async with averaging_job(1) as job:
        final = await job.run(script, params=model(100_000))
    assert (final["w"] == 20).all()


@simulated
async def test_a_stop_closes_no_round_for_a_worker_that_only_waits_for_receipts(
    tmp_path, small_segments
):
    async with Cluster(drivers={"averaging": {"frequency": 1}}, workers=2, output=tmp_path) as job:
        servers = [job.model_server(model(50_000)(), rank) for rank in (0, 1)]
        async with together(*servers):
            first = asyncio.create_task(add_ones(servers[0], 1))
            await asyncio.sleep(1)
            driver = job.master.provider.drivers[0]
            assert driver.log_role.leader.term.sequencer._wants_receipts
            await job.master.interrupt()
            assert driver.ledger.updates == 0
            await job.restart_master()
            await asyncio.gather(first, add_ones(servers[1], 1))
            assert (servers[0].params["w"] == 1).all()
