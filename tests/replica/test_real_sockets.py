"""What only real threads, sockets and clocks can show."""

import asyncio
import itertools
import threading
import time

import psutil
import pytest
import zmq

from tests.replica.jobs import EXACT, add_ones, finish, together, zeros
from voidps import ConfigurationError, ModelParameterServer, VoidConfiguration, blocking
from voidps.replica import role
from voidps.testing import Cluster


async def test_blocking_servers_work_inside_a_running_loop_and_jobs_are_independent():
    config = VoidConfiguration(master="127.0.0.1:0", drivers=EXACT)
    with (
        blocking.ModelParameterServer(config, is_master=True) as one,
        blocking.ModelParameterServer(config, is_master=True) as two,
    ):
        for master, step in ((one, 1), (two, 5)):
            params = zeros()
            with blocking.ModelParameterServer(config.replace(master=master.address), params) as w:
                params["w"] += step
                w.sync()
                w.finish()
            assert master.finish()["identical"]
            assert set(master.snapshot()["w"]) == {step}
            assert w.stats["steps"] == 1


def test_a_subscriber_that_calls_back_gets_an_error_and_no_deadlock():
    config = VoidConfiguration(master="127.0.0.1:0", drivers=EXACT)
    with blocking.ModelParameterServer(config, is_master=True) as master:
        with blocking.ModelParameterServer(
            config.replace(master=master.address), zeros()
        ) as worker:
            worker.add_updates_subscriber(lambda _: worker.snapshot())
            with pytest.raises(ConfigurationError, match="cannot wait"):
                worker.sync()


async def test_a_step_that_blocks_the_loop_beyond_the_timeout_is_no_failure(caplog):
    config = VoidConfiguration(master="127.0.0.1:0", drivers=EXACT, failure_timeout=2)
    with blocking.ModelParameterServer(config, is_master=True) as master:
        async with ModelParameterServer(config.replace(master=master.address), zeros()) as server:
            time.sleep(5)  # the long step itself
            await add_ones(server, 1)
            await server.finish()
    assert "lost" not in caplog.text


async def test_large_dense_updates_are_summed_exactly():
    async with Cluster(drivers=EXACT, workers=3, sockets=True, buffer_bytes="8MiB") as cluster:
        async with together(*(cluster.model_server(zeros(5_000_000)) for _ in range(3))) as servers:

            async def work(server):
                await add_ones(server, 3)
                await finish(server)

            await asyncio.gather(*map(work, servers))
        assert (await cluster.finish())["identical"]
    assert all((server.params["w"] == 9).all() for server in servers)


@pytest.mark.parametrize("inline_bytes", [0, role.MAX_INLINE_BYTES])
async def test_cancelling_at_any_await_leaks_nothing(tmp_path, monkeypatch, inline_bytes):
    monkeypatch.setattr(role, "MAX_INLINE_BYTES", inline_bytes)
    zmq.Frame(bytes(1 << 20), copy=False)  # starts pyzmq's own, process-wide thread

    async def job():
        config = VoidConfiguration(master="127.0.0.1:0", drivers=EXACT, output=tmp_path)
        async with ModelParameterServer(config, is_master=True) as master:
            async with ModelParameterServer(
                config.replace(master=master.address), zeros()
            ) as worker:
                await add_ones(worker, 2)
                await worker.finish()
            await master.finish()

    def resources():
        threads = {t for t in threading.enumerate() if not t.name.startswith("asyncio")}
        return asyncio.all_tasks(), threads, psutil.Process().num_fds()

    await job()
    before = resources()
    for awaits in itertools.count():
        task = asyncio.create_task(cancelled_at(job(), awaits))
        await asyncio.wait([task])
        assert resources() == before, f"after {awaits} awaits"
        if not task.cancelled():
            task.result()
            break
    assert awaits > 15


async def cancelled_at(coroutine, awaits):
    """Run `coroutine`, and cancel it when it suspends for that time."""

    class Stepper:
        def __await__(self):
            resume, value = coroutine.send, None
            for number in itertools.count():
                try:
                    awaited = resume(value)
                except StopIteration:
                    return
                if number == awaits:
                    asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)
                try:
                    resume, value = coroutine.send, (yield awaited)
                except BaseException as error:
                    resume, value = coroutine.throw, error

    await Stepper()
