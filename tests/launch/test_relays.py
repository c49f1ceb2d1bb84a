"""Relays under `voidps run` and `voidps node`, as real processes."""

import asyncio
import re
import signal

from tests.launch.commands import COUNTER, PATIENCE, survivors
from tests.launch.test_node import start_master, start_worker
from tests.launch.test_several_runs import FOLDS, MODELS, models
from voidps import VoidConfiguration
from voidps.node import JobControl

NUMBERED = (
    COUNTER
    + """\
print(f"rank {server.rank} was number {config.local_rank}, {os.environ.get('LOCAL_RANK')}.")
"""
)


def wait_for_status(address, condition):
    async def watch():
        async with asyncio.timeout(PATIENCE), JobControl(VoidConfiguration(master=address)) as job:
            while not condition(await job.status()):
                await asyncio.sleep(0.1)

    asyncio.run(watch())


def relays_of(rows):
    return [row.get("relay") for row in rows if row["state"] in ("training", "serving")]


def test_run_spreads_workers_over_relays_and_restarts_a_dead_one(job):
    job.write(NUMBERED, workers=3, relays=2, failure_timeout=4)
    run = job.run(GATE=job.gate)
    [address] = run.expect(r"the master is at (\S+)")
    run.expect("waits", 3)
    wait_for_status(address, lambda status: relays_of(status["workers"]) == [0, 0, 1])
    for relay in run.hosted("relay"):
        relay.kill()
    run.expect(r"relay \d died \(killed by SIGKILL\); restarting it \(1 of 3\)", 2)
    wait_for_status(address, lambda status: relays_of(status["workers"]) == [0, 0, 1])
    processes = run.descendants()
    job.gate.touch()
    output = run.ends_with(0)
    assert job.model()["count"].tolist() == [20] * 3 and job.summary()["identical"]
    assert all(f"rank {rank} was number {rank}, None." in output for rank in range(3))
    assert not survivors(processes)


def test_a_machine_of_workers_joins_through_its_own_relay_and_its_sites(job):
    script = NUMBERED.replace("zeros(config.workers", "zeros(3")
    job.write(script, workers=2, master="127.0.0.1:0", failure_timeout=4)
    master, address = start_master(job)
    flags = ("--set", f"master={address}", "--set", "relay=127.0.0.1:0", "--set", "script=gone.py")
    site = job.start("node", "job.yaml", "--role", "relay", *flags)
    [relay] = site.expect(r"the relay is listening at (\S+)")
    flags = ("--count", 2, "--rank", 1, "--set", f"relay={relay}")
    machine = start_worker(job, address, *flags, GATE=job.gate)
    machine.expect(r"\[worker \d\] rank \d waits", 2)
    machine.hosted("relay")[0].kill()
    machine.expect("the relay died .*; restarting it")

    def is_a_chain(status):
        parents = {r["rank"]: r.get("relay") for r in status["relays"] if r["state"] == "serving"}
        site = next((number for number in parents if parents[number] is None), "none yet")
        return [parents.get(each) for each in relays_of(status["workers"])] == [site, site]

    wait_for_status(address, is_a_chain)
    job.gate.touch()
    output = machine.ends_with(0)
    master.ends_with(0)
    assert re.findall(r"rank 2 was number (\d), None", output) == ["1"]
    assert job.model()["count"].tolist() == [0, 20, 20]
    assert "the relay has finished" in site.ends_with(0)


def test_a_machine_stops_on_a_signal_and_names_a_worker_that_fails(job):
    job.write(COUNTER + "assert config.local_rank == 0, 'late'", workers=2, master="127.0.0.1:0")
    master, address = start_master(job)
    machine = start_worker(job, address, "--count", 2, GATE=job.gate)
    machine.expect("waits", 2)
    processes = machine.descendants()
    machine.process.send_signal(signal.SIGTERM)
    assert "the workers have stopped" in machine.ends_with(130)
    assert not survivors(processes)

    output = start_worker(job, address, "--count", 2).ends_with(1)
    assert output.count("starts at 10") == 2
    assert output.endswith("error: local rank 1 failed: AssertionError: late\n")
    master.ends_with(0)
    assert job.model()["count"].tolist() == [20, 20]


def test_a_relay_exits_as_its_job_did(job):
    job.write(COUNTER.replace("range(done, 20)", "[]"), master="127.0.0.1:0")  # trains nothing
    master, address = start_master(job)
    flags = ("--set", f"master={address}", "--set", "relay=127.0.0.1:0")
    relay = job.start("node", "job.yaml", "--role", "relay", *flags)
    master.expect("relay 0 .* has joined")
    start_worker(job, address, "--rank", 0).ends_with(0)
    master.ends_with(1)
    assert "the job has failed" in relay.ends_with(1)


def test_a_relay_serves_each_run_of_a_script(job):
    job.write(FOLDS, workers=2, relays=1)
    run = job.run(GATE=job.gate)
    [address] = run.expect(r"the master is at (\S+)")[:1]
    run.expect("waits", 2)
    wait_for_status(address, lambda status: relays_of(status["workers"]) == [0, 0])
    job.gate.touch()
    assert "died" not in run.ends_with(0)
    assert models(job.output) == MODELS


def test_relays_say_nothing_of_a_master_that_was_interrupted(job):
    job.write(workers=1, relays=1)
    run = job.run(GATE=job.gate)
    run.expect("waits")
    run.process.send_signal(signal.SIGINT)
    assert "[relay 0]" not in run.ends_with(130)
