"""With one frame in flight a job is deterministic, so a frame lost or doubled shows in its bits."""

import asyncio
import contextlib

import numpy as np
import pytest

from tests.word2vec.jobs import configure, serving, trained
from voidps.errors import ConfigurationError, DriverError, PeerLostError, VoidError
from voidps.transport import run_simulated
from voidps.word2vec import SkipGramRequest, WordVectors
from voidps.word2vec.place import Mark, Place
from voidps.word2vec.text import schedule

DELAY = 0.01


@pytest.fixture
def config(corpus, monkeypatch):
    monkeypatch.setattr(schedule, "BLOCK_BYTES", 4000)
    return configure(corpus, options={"hs": True}, shards=2)


@pytest.fixture
def unbroken(config):
    async def main():
        async with trained(config) as (job, _):
            return job.table()

    return run_simulated(main())


async def stop(task):
    task.cancel()
    with contextlib.suppress(asyncio.CancelledError, VoidError):
        await task


def test_frames_are_trained_once_across_lost_connections(config, unbroken):
    async def main():
        async with serving(config, delay=DELAY) as job:
            running = asyncio.create_task(job.run())
            for number, host in enumerate(["worker0", "shard1", "worker0", "shard0"] * 2, 1):
                await job.until_trained(4 * number)
                await asyncio.sleep(DELAY * number / 2)
                job.network.cut(host)
            assert (await running)["outcome"] == "finished"
            assert job.network.counters["packets_lost"] >= 4
            return job.table()

    np.testing.assert_array_equal(run_simulated(main()), unbroken)


def test_a_worker_that_was_cut_off_for_long_goes_on_by_itself(config, unbroken, caplog):
    async def main():
        async with serving(config, delay=DELAY, supervised=True) as job, job.worker() as node:
            training = asyncio.create_task(WordVectors(node).train())
            await job.until_trained(15)
            job.network.freeze("worker0")
            await asyncio.sleep(3 * config.failure_timeout)
            job.network.thaw("worker0")
            await training
            return job.table()

    np.testing.assert_array_equal(run_simulated(main()), unbroken)
    assert "going on from the last frames" in caplog.text


def test_a_restarted_worker_goes_on_where_the_shards_are(config, unbroken):
    async def main():
        async with serving(config, delay=DELAY, supervised=True) as job:
            first = asyncio.create_task(job.run_worker())
            await job.until_trained(25)
            job.network.kill("worker0")
            await stop(first)
            await asyncio.sleep(2 * config.failure_timeout)
            async with job.worker() as node:
                await WordVectors(node).train()
                assert 5 < node.stats["steps"] < 30
            return job.table()

    np.testing.assert_array_equal(run_simulated(main()), unbroken)


def test_nobody_waits_for_ever_for_a_worker_that_could_not_set_the_tables_up(corpus):
    async def main():
        async with serving(configure(corpus, options={"min_count": 999}, workers=3)) as job:
            return await asyncio.gather(*map(job.run_worker, range(3)), return_exceptions=True)

    for error in run_simulated(main()):
        assert isinstance(error, ConfigurationError)
        assert "(--min-count) is 999" in str(error)


def test_a_share_that_was_never_trained_fails_the_job_and_writes_no_vectors(corpus, tmp_path):
    async def main():
        async with serving(configure(corpus, workers=2, output=tmp_path / "run")) as job:
            first = asyncio.create_task(job.run_worker())
            async with job.worker(1):
                pass
            with contextlib.suppress(VoidError):
                await first
            return await job.master.finish()

    summary = run_simulated(main())
    assert summary["outcome"] == "failed"
    assert "worker 1 did not finish its share" in summary["reason"]
    assert not (tmp_path / "run" / "vectors.bin").exists()


async def lose_a_shard(config):
    async with serving(config, delay=DELAY) as job:
        running = asyncio.create_task(job.run_worker())
        await job.until_trained(30)
        job.network.kill("shard1")
        with pytest.raises(PeerLostError, match="shard 1"):
            await running
        summary = await job.master.finish()
        assert summary["outcome"] == "failed"
        assert "shard 1" in summary["reason"]


def test_a_dead_shard_is_named_and_costs_the_work_since_the_checkpoint(config, unbroken, tmp_path):
    config = config.replace(output=tmp_path / "run", checkpoint_every=1)

    async def resume():
        async with serving(config, resume=True) as job, job.worker() as node:
            await WordVectors(node).train()
            assert 5 < node.stats["steps"] < 25
            return job.table()

    run_simulated(lose_a_shard(config))
    assert not (config.output / "vectors.bin").exists()
    np.testing.assert_array_equal(run_simulated(resume()), unbroken)


def test_a_resume_with_another_corpus_or_seed_is_refused(config, corpus, tmp_path):
    config = config.replace(output=tmp_path / "run", checkpoint_every=1)

    async def resume(config):
        async with serving(config, resume=True) as job:
            ending = asyncio.create_task(job.shards[0].finish())
            working = asyncio.create_task(job.run_worker())
            done, _ = await asyncio.wait([ending, working], return_when=asyncio.FIRST_COMPLETED)
            error = done.pop().exception()
            await asyncio.gather(stop(ending), stop(working))
            raise error

    run_simulated(lose_a_shard(config))
    reseeded = config.replace(drivers={"skipgram": config.drivers["skipgram"] | {"seed": 2}})
    with pytest.raises(ConfigurationError, match="`seed` must stay 1"):
        run_simulated(resume(reseeded))
    corpus.write_text(corpus.read_text() + "a1 a2\n")
    with pytest.raises(ConfigurationError, match="every worker needs that same corpus"):
        run_simulated(resume(config))


def test_a_worker_that_would_divide_the_corpus_otherwise_is_refused(config):
    async def main():
        async with serving(config) as job, job.worker(workers=2) as node:
            await node.run_worker()

    with pytest.raises(DriverError, match="`workers` is 2 for worker 0, and 1 for shards"):
        run_simulated(main())


def test_a_marked_request_that_is_sent_twice_at_once_is_trained_once(config):
    async def table_after(copies):
        async with trained(config) as (job, node):
            one = np.ones(1, np.int32)
            request = SkipGramRequest(one, one, one * 2, 0.5, 0, mark=Mark(0, 99, 0, 99))
            job.network.delay = DELAY
            await asyncio.gather(*(node.request(request) for _ in range(copies)))
            return job.table()

    np.testing.assert_array_equal(run_simulated(table_after(2)), run_simulated(table_after(1)))


def test_a_place_keeps_frames_that_finish_out_of_order_and_forgets_old_blocks():
    place = Place()
    for block, frame, first_open in [(0, 0, 0), (1, 1, 0), (0, 1, 0), (2, 0, 1)]:
        place.add(Mark(0, block, frame, first_open))
    place = Place.from_data(place.to_data())
    assert place.trained == {(1, 1), (2, 0)}
    assert [place.has(*each) for each in [(0, 5), (1, 0), (1, 1)]] == [True, False, True]


def test_a_run_goes_on_with_other_numbers_of_shards(config, unbroken, tmp_path):
    def tables(job):
        return [job.table(name) for name in ("syn0", "syn1", "syn1neg")]

    async def train_a_little(shards, before):
        settings = config.replace(output=tmp_path / "run", shards=shards)
        async with serving(settings, resume=before is not None, delay=DELAY) as job:
            if before is not None:
                await job.master.get_vector("syn0")
                np.testing.assert_array_equal(tables(job), before)
            running = asyncio.create_task(job.run_worker())
            await job.until_trained(sum(node.stats["steps"] for node in job.holders) + 8)
            await stop(running)
            await asyncio.sleep(10 * DELAY)
            await job.master.interrupt()
            return tables(job)

    async def finish():
        async with serving(config.replace(output=tmp_path / "run"), resume=True) as job:
            assert (await job.run())["outcome"] == "finished"
            return job.table()

    saved = None
    for shards in (2, 3, 0):
        saved = run_simulated(train_a_little(shards, saved))
    # The dot products are summed in another order.
    np.testing.assert_allclose(run_simulated(finish()), unbroken, atol=1e-4)
