"""The master inside rank 0. Most tests give a script torchrun's variables, which is quicker."""

import socket
import sys

import pytest

from tests.launch.commands import COUNTER
from voidps import VoidConfiguration
from voidps.launch.backends.backend import Backend

RESUMING = COUNTER.replace("config, params)", "config, params, resume=True)")
EXITING = COUNTER.replace("    server.finish()", "    import sys; sys.exit(0)")


@pytest.fixture
def port():
    with Backend() as backend:
        yield int(backend.prepare(VoidConfiguration()).master.rpartition(":")[2])


def start(job, port, rank=0, size=1, **variables):
    variables |= {"RANK": rank, "WORLD_SIZE": size, "LOCAL_WORLD_SIZE": size}
    variables |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port - 1, "VOIDPS_JOB": "job.yaml"}
    return job.start("train.py", program=[sys.executable], **variables)


def test_one_script_with_resume_serves_for_the_start_and_the_restart(job):
    crash = "        if step == 9 and done == 0: raise RuntimeError\n        server.report("
    job.write(
        RESUMING.replace("        server.report(", crash).replace("RuntimeError", "SystemExit(3)")
    )
    flags = ("--max-restarts", 1, "--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0")
    torchrun = (sys.executable, "-m", "torch.distributed.run", "--local-addr", "127.0.0.1")
    run = job.start(*flags, "train.py", program=torchrun, VOIDPS_JOB="job.yaml")
    assert "anew" not in run.ends_with(0)
    assert run.expect(r"starts at (\d+)") == ["0", "10"]
    assert job.model()["count"].tolist() == [20]


def test_a_restart_that_finds_no_run_says_so(job, port):
    job.write(RESUMING)
    assert "so it begins anew" in start(job, port, TORCHELASTIC_RESTART_COUNT=1).ends_with(0)


def test_exit_0_inside_the_block_ends_it_as_its_last_line_does(job, port):
    job.write(EXITING, drivers={"averaging": {"frequency": 7}})
    for script in [start(job, port, rank, 2) for rank in (0, 1)]:
        script.ends_with(0)
    assert job.model()["count"].min() > 0
    assert [worker["steps"] for worker in job.summary()["workers"]] == [20, 20]
    assert job.summary()["outcome"] == "finished"


def test_exit_0_in_the_scripts_signal_handler_is_still_a_stop(job, port):
    handler = "import signal, sys; signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))\n"
    job.write(handler + COUNTER)
    script = start(job, port, GATE=job.gate)
    script.expect("waits")
    script.process.terminate()
    script.ends_with(0)
    assert job.summary()["outcome"] == "interrupted"


def test_a_taken_port_is_traced_to_master_port(job):
    job.write()
    with socket.create_server(("127.0.0.1", 0)) as other:
        output = start(job, other.getsockname()[1]).ends_with(1)
    assert "Address already in use. Unless" in output and "MASTER_PORT + 1" in output
