"""Faults that seeds have found, written out so that no change of timing can hide them."""

import asyncio
import contextlib
from types import SimpleNamespace

import numpy as np
import pytest

from tests.replica.jobs import finish, together, zeros
from tests.simulated import simulated
from tests.simulation.scenario import DRIVERS, MASTER, Fault, Relay, Scenario, Script
from tests.simulation.simulate import simulate
from voidps import NodeRole, VoidConfiguration, VoidParameterServer
from voidps.node import JobControl
from voidps.replica import Ledger, Member
from voidps.sharing.company import steps_behind_residual
from voidps.testing import Cluster, MemoryNetwork


def test_a_successor_that_reaches_the_door_with_its_dead_predecessor_gets_the_rank():
    scripts = tuple(Script(rank, steps=4, step_seconds=0.2) for rank in range(4))
    restart = Fault(at=0.019, kind="kill", host="worker-2", lasts=0.07)
    world = simulate(Scenario(5893, "exact sharing", 4, scripts, (restart,)))
    assert [len(life.iterations) for life in world.lives_of("worker-2")] == [0, 4]


def test_an_adopting_master_keeps_the_exits_that_it_hears_of_before_it_has_a_run():
    scripts = Script(0, steps=1, step_seconds=0.1, ending="leave"), Script(1, 6, step_seconds=0.5)
    loss = Fault(at=1, kind="lost disk", host=MASTER, lasts=0.1)
    world = simulate(Scenario(0, "exact sharing", 2, scripts, (loss,)))
    assert world.events["adopted"]
    assert world.summary["outcome"] == "finished"


def test_a_shard_that_dials_again_is_told_that_the_job_has_failed_and_not_that_it_is_a_stranger():
    scripts = (Script(0, steps=1, step_seconds=20),)
    # The shard gives the link up, while the master does not count the time that it was frozen.
    freeze = Fault(at=1, kind="freeze", host=MASTER, lasts=3)
    world = simulate(Scenario(0, "tables", 1, scripts, (freeze,), shards=1))
    assert world.events["a shard was lost"]


@pytest.mark.parametrize("turns_of_the_loop", range(4))
@simulated
async def test_a_stop_that_meets_a_worker_as_it_leaves_keeps_its_step(tmp_path, turns_of_the_loop):
    params, is_leaving = {"w": np.zeros(300, np.float32)}, asyncio.Event()

    async def step_and_leave():
        async with cluster.model_server(params, 0) as server:
            params["w"] += 1
            await server.sync()
            is_leaving.set()

    async with Cluster(drivers={"averaging": {}}, output=tmp_path) as cluster:
        worker = asyncio.create_task(step_and_leave())
        await is_leaving.wait()
        for _ in range(turns_of_the_loop):
            await asyncio.sleep(0)
        worker.cancel()
        await asyncio.wait([worker])
        assert worker.cancelled()
        async with cluster.model_server(params := {"w": np.zeros(300, np.float32)}, 0) as server:
            assert server.start_position == (1, 0)
            await server.finish()
    assert (params["w"] == 1).all()


def test_a_worker_that_hands_in_as_it_rejoins_does_not_take_itself_for_its_predecessor():
    departed = Member("me", rank=0, steps=5, is_live=False)  # its copy lacks its return so far
    ledger = Ledger({"me": departed})
    work = SimpleNamespace(worker="me", rank=0, steps=5, restored_steps=0, ledger=ledger)
    assert steps_behind_residual(work) == 5


@pytest.mark.parametrize("mode", ["averaging", "streaming"])
def test_a_stopped_master_keeps_what_a_leaver_gave_to_the_open_round(mode):
    scripts = Script(0, steps=2, step_seconds=10), Script(1, 3, step_seconds=0.1, ending="leave")
    stop = Fault(at=1.5, kind="stop", host=MASTER, lasts=0.5)
    world = simulate(Scenario(0, mode, 2, scripts, (stop,)))
    (leaver,) = world.lives_of("worker-1")
    *_, page = (page for page in world.books.pages for part in page.parts if part.rank == 1)
    assert leaver.ended_at < stop.at <= page.at < world.latest[MASTER].began_at


@simulated
async def test_a_worker_that_exits_while_it_waits_at_the_door_is_not_let_in_afterwards():
    network, config = (
        MemoryNetwork(),
        VoidConfiguration(drivers=DRIVERS["tables"], shards=1, rank=0),
    )

    def node(role, **keywords):
        return VoidParameterServer(
            config, role, transport=network.transport(role.value), **keywords
        )

    async with node(NodeRole.MASTER, supervised=True) as master:
        waiting = asyncio.create_task(node(NodeRole.WORKER).__aenter__())  # for the shard
        await asyncio.sleep(1)
        waiting.cancel()
        await asyncio.wait([waiting])
        async with JobControl(config, transport=network.transport()) as launcher:
            await launcher.script_exited(0, 3)
        async with node(NodeRole.SHARD), asyncio.timeout(60):
            summary = await master.finish()
    assert "worker 0 failed for good" in summary["reason"]


def test_a_successors_position_counts_no_part_that_only_the_master_holds():
    scripts = Script(0, steps=4, step_seconds=2), Script(1, steps=4, step_seconds=0.05)
    stop = Fault(at=0.4, kind="stop", host="worker-1", lasts=0.05)
    crash = Fault(at=0.8, kind="kill", host=MASTER, lasts=0.1)
    world = simulate(Scenario(0, "quick averaging", 2, scripts, (stop, crash)))
    assert world.lives_of("worker-1")[1].iterations == range(2, 4)
    assert world.events["position checked after a restart"]


@simulated
async def test_a_worker_that_waits_for_its_turn_reports_no_position_of_unsent_steps():
    async with Cluster(drivers=DRIVERS["exact streaming"], workers=2, buffer_bytes=1024) as cluster:
        async with together(*(cluster.model_server(zeros(300), n) for n in (0, 1))) as (one, other):
            cluster.network.freeze("master")
            for _ in range(3):
                one.params["w"] += 1
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(one.sync(), 0.1)
            cluster.network.thaw("master")
            await asyncio.sleep(1)
            member = cluster.master.provider.drivers[0].ledger.last_of_rank(0)
            assert (member.steps, member.iteration) == (3, 1)
            await finish(one, other)


def test_a_guests_ctrl_c_hands_in_while_its_relay_is_away():
    guest = Script(1, steps=8, step_seconds=0.1, ending="ctrl-c", starts_at=0.2)
    scripts = Script(0, steps=8, step_seconds=1), guest
    stop = Fault(at=0.6, kind="stop", host="relay-0", lasts=20)
    relay, dials = Relay(0, MASTER), {"worker-1": "relay-0", "relay-0": MASTER}
    world = simulate(Scenario(0, "streaming", 1, scripts, (stop,), relays=(relay,), dials=dials))
    assert world.events["fell back on the master"]
    assert not any(event.startswith("loss") for event in +world.events)
