"""`voidps run` while its processes, and the launcher itself, are killed."""

import json
import os
import signal

import pytest

from tests.launch.commands import COUNTER, survivors

# Grandchildren that make themselves hard to end: one stays in the group, and one leaves it.
STUBBORN = """\
import os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
for leaves in (False, True):
    if os.fork() == 0:
        if leaves:
            os.setsid()
        time.sleep(200)
        os._exit(0)
print("forked", flush=True)
"""
NEVER_JOINS = STUBBORN + "time.sleep(200)"


def wait_for_steps(job, address, steps):
    """The status, once the master has logged so many steps of every worker."""
    watch = job.start("status", address, "--json", "--watch")
    for count in range(1, 100):
        status = json.loads(watch.expect(r"(?m)^{.*", count)[-1])
        if all(worker["steps"] == steps for worker in status["workers"]):
            watch.kill_all()
            return status
    raise AssertionError(watch.output)


def test_a_killed_worker_and_a_killed_master_cost_no_step(job):
    job.write(workers=2)
    run = job.run(GATE=job.gate)
    run.expect("waits", 2)
    [address] = run.expect(r"the master is at (\S+)")
    wait_for_steps(job, address, 10)
    assert "still running" in job.run().ends_with(2)

    os.kill(int(run.expect(r"rank 1 starts at 0 as (\d+)")[0]), signal.SIGKILL)
    run.expect("rank 1 starts at 10")
    run.hosted("master")[0].kill()
    assert run.expect(r"the master is at (\S+)", 2) == [address, address]
    job.gate.touch()

    output = run.ends_with(0)
    assert output.count("ends with [20.0, 20.0]") == 2
    assert job.model()["count"].tolist() == [20, 20]
    assert job.summary()["identical"]


def test_an_interrupted_job_is_checkpointed_and_resumes(job):
    job.write()
    run = job.run(GATE=job.gate)
    run.expect("waits")
    wait_for_steps(job, run.expect(r"the master is at (\S+)")[0], 10)
    children = run.descendants()
    run.process.terminate()
    assert "Traceback" not in run.ends_with(130)
    assert survivors(children) == []
    assert job.summary()["outcome"] == "interrupted"

    assert "rank 0 starts at 10" in job.run("--resume").ends_with(0)
    assert job.model()["count"].tolist() == [20]


def test_a_job_resumes_after_every_process_was_killed(job):
    script = COUNTER.replace(
        '            print(f"rank {server.rank} waits"',
        "            while not any((config.output / 'checkpoints').glob('[0-9]*')):\n"
        "                time.sleep(0.02)\n"
        '            print(f"rank {server.rank} waits"',
    )
    job.write(script, workers=2, checkpoint_every=0.1, failure_timeout=3)
    run = job.run(GATE=job.gate)
    run.expect("waits", 2)
    run.kill_all()
    job.run("--resume").ends_with(0)
    assert job.model()["count"].tolist() == [20, 20]
    assert not (job.output / "earlier").exists()


@pytest.mark.parametrize(
    ("script", "sign", "number"),
    [
        (NEVER_JOINS, "forked", signal.SIGINT),
        (NEVER_JOINS, "forked", signal.SIGKILL),
        (STUBBORN + COUNTER, "waits", signal.SIGKILL),
    ],
    ids=["ctrl-c while joining", "killed while joining", "killed while training"],
)
def test_no_descendant_outlives_the_launcher(job, script, sign, number):
    job.write(script)
    run = job.run(GATE=job.gate)
    run.expect("the master is at")
    run.expect(sign)
    children = run.descendants()
    assert len(children) == 6  # the master, the script, a keeper for each, two grandchildren
    run.process.send_signal(number)
    run.ends_with(130 if number == signal.SIGINT else -number)
    assert survivors(children) == []
