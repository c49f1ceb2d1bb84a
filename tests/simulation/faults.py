"""What each kind of fault does to a world. One that finds no target does nothing."""

import asyncio
import logging
from functools import partial

from tests.simulation.machines import now
from tests.simulation.scenario import EVERYONE, MASTER

_SLOW_RATES = (7e3, 3e4)
"""Bytes a second for a connection. A link is to stay alive down to 50 kbit/s."""


async def inflict(world, fault):
    await asyncio.sleep(fault.at)
    network, host = world.network, fault.host
    if world.summary is not None:
        return
    match fault.kind:
        case "cut":
            _strike(world, fault)
            network.cut(host, fault.other)
        case "partition":
            begin, end = (partial(f, other=fault.other) for f in (network.partition, network.heal))
            await _for_a_while(world, fault, begin, end)
        case "freeze":
            await _for_a_while(world, fault, network.freeze, network.thaw)
        case "slow link":
            links = 1 + sum(host in world.scenario.relays_above(each) for each in world.programs)
            links = len(world.programs) - 1 if host == MASTER or world.scenario.shards else links
            up, down = (links * world.random.choice(_SLOW_RATES) for _ in range(2))
            await _for_a_while(
                world, fault, lambda _: network.throttle(host, up, down), network.throttle
            )
        case "full disk":
            await _for_a_while(
                world,
                fault,
                lambda _: world.disk(host).fill(),
                lambda _: world.disk(host).make_room(),
            )
        case "death":
            _strike(world, fault)
            world.master_died_at = now()
            world.kill([world.latest[MASTER]])
        case _:
            await _restart(world, fault)


def _strike(world, fault):
    logging.info("%s", fault)
    world.struck.append(fault)
    whose = {MASTER: " of the master", EVERYONE: " of the job"}.get(fault.host, "")
    if fault.other:
        whose = f" of a {'relay' if fault.host.startswith('relay') else 'reader'}'s link up"
    elif fault.host.startswith("relay"):
        whose = " of a relay"
    world.events[f"fault: {fault.kind}{whose}"] += 1


async def _for_a_while(world, fault, begin, end):
    _strike(world, fault)
    begin(fault.host)
    await asyncio.sleep(fault.lasts)
    end(fault.host)


async def _restart(world, fault):
    def targets():
        return [life for life in world.latest.values() if fault.host in (life.host, EVERYONE)]

    if world.master_died_at is not None or not any(map(world.may_restart, targets())):
        return
    if fault.kind == "stop" and world.stops_under_way:
        return
    if fault.kind == "lost disk" and not world.is_model_held():
        return
    _strike(world, fault)
    if fault.kind == "stop":
        await _stop(world, targets)
    if world.summary is None or fault.host not in (MASTER, EVERYONE):
        world.restart(targets(), fault.lasts)
    if fault.is_reported:
        await world.tell_of_a_restart(fault.host, within=fault.lasts)
    if fault.kind == "lost disk":
        world.disk(fault.host).wipe()


async def _stop(world, targets):
    """`voidps run` stops the master first. A cluster's scheduler signals all at once."""
    world.stops_under_way += 1
    if world.scenario.shards or world.random.random() < 0.6:
        await _signal([life for life in targets() if life.host == MASTER])
    await _signal(targets())
    world.stops_under_way -= 1


async def _signal(lives):
    for life in (lives := [life for life in lives if life.is_running]):
        life.was_stopped = True
        life.process.task.cancel()
    if lives:
        await asyncio.wait([life.process.task for life in lives])
