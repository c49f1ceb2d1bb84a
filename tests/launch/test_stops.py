"""Real signals to real processes: a stop costs nothing, and a guest fails nothing."""

import signal
import sys

import pytest

from tests.launch.test_node import start_master, start_worker
from voidps import VoidConfiguration
from voidps.launch.backends.backend import Backend

# It is halted after its step HALT: between two steps, or with IN_STEP in the middle of the next.
HALTING = """\
import os, signal, time
import numpy as np
from voidps import VoidConfiguration
from voidps.blocking import ModelParameterServer

params, state = {"w": np.zeros(50_000, np.float32)}, {"count": np.array(0)}
halt, in_step = int(os.environ.get("HALT", -1)), os.environ.get("IN_STEP")
server = ModelParameterServer(VoidConfiguration.from_env(), params, resume="RESUME" in os.environ)
server.set_updater_state_provider(lambda: state)
server.add_updater_params_subscriber(state.update)
with server:
    done, _ = server.start_position
    print(f"starts at {done} with {state['count']} and {params['w'].mean():.2f}", flush=True)
    for step in range(done, 30):
        if step == halt and not in_step:
            print("halts", flush=True)
            time.sleep(200)
        params["w"] += 1
        if step == halt and in_step == "crash":
            raise RuntimeError("out of memory")
        if step == halt and in_step:
            for sender in ("systemd", "a launcher"):
                signal.raise_signal(getattr(signal, in_step))
        state["count"] += 1
        server.sync()
    server.finish()
"""
ASYNC = """\
import asyncio, os, signal
import numpy as np
from voidps import ModelParameterServer, VoidConfiguration

async def main():
    params, resume = {"w": np.zeros(50_000, np.float32)}, "RESUME" in os.environ
    async with ModelParameterServer(VoidConfiguration.from_env(), params, resume=resume) as server:
        print(f"starts at {server.start_position[0]} with {params['w'].mean():.2f}", flush=True)
        for step in range(server.start_position[0], 30):
            params["w"] += 1
            if step == 6:
                os.kill(os.getpid(), signal.SIGTERM)
            await asyncio.sleep(0)
            await server.sync()

asyncio.run(main())
"""
AVERAGING = {"averaging": {"frequency": 100}}


@pytest.fixture
def address():
    with Backend() as backend:
        yield backend.prepare(VoidConfiguration()).master


def hosting(job, **variables):
    """The script alone, with what torchrun gives its rank 0."""
    place = {"RANK": 0, "WORLD_SIZE": 1, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 1}
    return job.start(
        "train.py", program=[sys.executable], VOIDPS_JOB="job.yaml", **place, **variables
    )


def test_ctrl_c_and_resume_cost_nothing_with_the_default_driver(job):
    job.write("import atexit; atexit.register(print, 'last words')\n" + HALTING, drivers=None)
    run = job.run(HALT=12)
    run.expect("halts")
    run.process.send_signal(signal.SIGINT)
    assert "[worker 0] last words" in run.ends_with(130)
    assert "Traceback" not in (job.output / "logs" / "worker-0.log").read_text()
    assert "starts at 12 with 12 and 12.00" in job.run("--resume").ends_with(0)
    assert abs(job.model()["w"] - 30).max() < 1e-3


def test_a_signal_in_the_middle_of_a_step_waits_for_its_end(job, address):
    job.write(HALTING, drivers=AVERAGING, master=address)
    assert "Traceback" not in hosting(job, HALT=6, IN_STEP="SIGTERM").ends_with(143)
    assert job.summary()["outcome"] == "interrupted"
    assert "starts at 7 with 7 and 7.00" in hosting(job, RESUME=1).ends_with(0)
    assert (job.model()["w"] == 30).all()


def test_an_async_script_is_stopped_as_well(job, address):
    job.write(ASYNC, drivers=AVERAGING, master=address)
    assert "Traceback" not in hosting(job).ends_with(143)
    assert "starts at 7 with 7.00" in hosting(job, RESUME=1).ends_with(0)


def test_a_guest_may_crash_or_press_ctrl_c(job):
    script = HALTING.replace(
        "time.sleep(200)", "while not os.path.exists('gate'): time.sleep(0.02)"
    )
    job.write(script, drivers=AVERAGING, master="127.0.0.1:0")
    master, address = start_master(job)
    host = start_worker(job, address, HALT=0)
    host.expect("halts")
    crashing = start_worker(job, address, "--rank", 1, HALT=3, IN_STEP="crash")
    leaving = start_worker(job, address, "--rank", 2, HALT=10)
    leaving.expect("halts")
    leaving.process.send_signal(signal.SIGINT)
    assert "Traceback" not in leaving.ends_with(130)
    assert "out of memory" in crashing.ends_with(1)
    job.gate.touch()
    assert "the guest with rank 1 has failed, with exit code 1" in master.ends_with(0)
    host.ends_with(0)
    rows = {row["rank"]: (row["state"], row["steps"]) for row in job.summary()["workers"]}
    assert rows == {0: ("finished", 30), 1: ("failed", 0), 2: ("left", 10)}
    assert 10 < job.model()["w"].mean() < 30
