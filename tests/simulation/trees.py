"""What a seed stands for with `--relays`: a job as any other, a tree, and faults for the tree."""

import random
from dataclasses import replace

from tests.simulation.scenario import (
    FAILURE_TIMEOUT,
    MASTER,
    OBSERVER,
    Fault,
    Ranges,
    Relay,
    Scenario,
    any_fault,
)

_MODE_ODDS = {
    "streaming": 8,
    "exact streaming": 5,
    "sharing": 2,
    "exact sharing": 3,
    "fixed threshold": 0.5,
    "averaging": 0.5,
    "quick averaging": 2,
}
_RANGES = Ranges(workers=(2, 3, 3, 4), delays=(0.001, 0.005, 0.015, 0.05), streamed_steps=(4, 10))
"""Relays merge only once the guard has seen some parts, so more of them have to go round."""
_PARENTS = (
    (MASTER,),
    (MASTER, MASTER),
    (MASTER, "relay-0"),
    (MASTER, "relay-0", "relay-0"),
    (MASTER, "relay-0", "relay-1"),
)
_SHAPE_ODDS = (4, 2, 4, 0.5, 0.5)
_LINK_FAULTS = ("cut", "partition")


def with_relays(seed):
    rng = random.Random(f"relays {seed}")
    (mode,) = rng.choices(list(_MODE_ODDS), _MODE_ODDS.values())
    job = Scenario.drawn(rng, seed, mode, _RANGES)
    span = job.scripts[0].steps * job.scripts[0].step_seconds + 30 * job.delay
    (parents,) = rng.choices(_PARENTS, _SHAPE_ODDS)
    relays = tuple(
        Relay(number, parent, rng.random() > 0.1, _start(rng, span))
        for number, parent in enumerate(parents)
    )
    sites = [MASTER, *(relay.host for relay in relays for _ in range(2)), *[relays[-1].host] * 3]
    readers = [script.host for script in job.scripts]
    readers += [OBSERVER] * (job.observer_starts_at is not None)
    dials = {host: rng.choice(sites) for host in readers} | {readers[0]: relays[-1].host}
    dials |= {relay.host: relay.parent for relay in relays}
    faults = [fault for fault in job.faults if rng.random() < 0.7]
    for _ in range(rng.randint(1, 3)):
        at = rng.uniform(0, span) + rng.choice([0, 0, 0, 2 * FAILURE_TIMEOUT * rng.random()])
        # Faults that overlap are the hard ones.
        if faults and rng.random() < 0.3:
            at = rng.choice(faults).at + rng.uniform(0, FAILURE_TIMEOUT) * rng.random()
        fault = any_fault(rng, at, rng.choice(relays).host)
        if fault.kind in _LINK_FAULTS and rng.random() < 0.6:
            fault = replace(fault, host=(host := rng.choice(list(dials))), other=dials[host])
        faults.append(fault)
    if job.driver == "streaming" and rng.random() < 0.3:
        at, host = rng.uniform(0.3, 0.8) * span, readers[0]
        faults.append(Fault(at, "kill", host, 12 * job.delay + 0.2, is_reported=True))
    return replace(
        job, relays=relays, dials=dials, faults=tuple(sorted(faults, key=lambda f: f.at))
    )


def _start(rng, span):
    """A late one may be waited for, or find its workers at its parent."""
    return rng.uniform(0, FAILURE_TIMEOUT + 2 * span) if rng.random() < 0.15 else 0.0
