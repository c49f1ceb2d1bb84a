"""What each node asks Ray for, and how the workers on one machine are numbered."""

import collections
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import ray
from ray.util.scheduling_strategies import (
    NodeAffinitySchedulingStrategy,
    PlacementGroupSchedulingStrategy,
)

from voidps.config import VoidConfiguration
from voidps.launch.backends.ray_actor import Machine
from voidps.launch.nodes import NodeName
from voidps.launch.relays import relay_of

_LEAST = 0.001  # of a resource; Ray refuses an empty bundle


class Placement:
    """A relay and its workers share one bundle of a placement group, and so one machine.

    If that machine is lost, Ray moves the bundle, and they meet again on another.
    """

    def __init__(self, config: VoidConfiguration) -> None:
        self._config = config
        self._machines: dict[NodeName, Machine] = {}
        self._local_ranks: dict[NodeName, int] = {}
        sizes = collections.Counter(relay_of(rank, config) for rank in range(config.workers))
        machines = [each for each in ray.nodes() if each["Alive"]]  # type: ignore[no-untyped-call]
        cpus = [each["Resources"].get("CPU", 0) for each in machines]
        if config.relays:
            share = cpu_share([each / max(sizes.values()) for each in cpus], config.relays)
        else:
            share = cpu_share(cpus, config.workers + config.shards)
        shares = {"shard": share, "worker": share, "relay": 0}
        self._options: dict[str, dict[str, Any]] = {
            role: {"num_cpus": shares[role], "scheduling_strategy": "SPREAD"}
            | config.resources.get(role, {})
            for role in ("shard", "worker", "relay")
        }
        self._bundles = [
            bundle_for([self._options["relay"], *[self._options["worker"]] * sizes[relay]])
            for relay in range(config.relays)
        ]
        if self._bundles:
            self._group = ray.util.placement_group(self._bundles, "SPREAD")

    def options(self, name: NodeName) -> dict[str, Any]:
        """For the node's actor."""
        strategy: object
        if (relay := self._relay_of(name)) is not None:
            strategy = PlacementGroupSchedulingStrategy(self._group, relay)
        elif name.role == "shard" and (before := self._machines.get(name)):
            # Its checkpoints are on that machine's disk.
            strategy = NodeAffinitySchedulingStrategy(before.id, soft=True)
        else:
            return self._options[name.role]
        return self._options[name.role] | {"scheduling_strategy": strategy}

    def needs(self, name: NodeName) -> str:
        """For the user, if Ray finds no place for it."""
        if self._relay_of(name) is not None:
            return f"each relay and its workers need {self._bundles[0]} on one machine"
        options = self._options[name.role]
        return (
            f"it needs { {key: options[key] for key in options if key != 'scheduling_strategy'} }"
        )

    def arrived(self, name: NodeName, machine: Machine) -> int:
        """A worker's local rank: the lowest free one, which it keeps while it stays there."""
        if name.role == "worker" and self._machines.get(name) != machine:
            ranks = self._local_ranks
            taken = {ranks[each] for each in ranks if self._machines[each] == machine}
            ranks[name] = next(rank for rank in itertools.count() if rank not in taken)
        self._machines[name] = machine
        return self._local_ranks.get(name, 0)

    def _relay_of(self, name: NodeName) -> int | None:
        return name.rank if name.role == "relay" else relay_of(name.rank, self._config)


def cpu_share(machines: Sequence[float], nodes: int) -> float:
    """One CPU a node, or less where that lets all fit on machines with so many CPUs.

    It is never 0, which would put nodes on a head that was given no CPUs to keep it free. A cluster
    that has none at all has yet to grow, and does so when whole CPUs are asked for.
    """
    for thousandths in range(1000, 0, -1):
        if sum(cpus * 1000 // thousandths for cpus in machines) >= nodes:
            return thousandths / 1000
    return 1


def bundle_for(actors: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    """The resources that actors with these options need together."""
    needs: dict[str, float] = collections.defaultdict(float)
    for options in actors:
        named = {"CPU": "num_cpus", "GPU": "num_gpus", "memory": "memory"}
        asked = {name: options.get(key) for name, key in named.items()}
        if kind := options.get("accelerator_type"):
            asked[f"accelerator_type:{kind}"] = _LEAST
        for name, amount in (asked | (options.get("resources") or {})).items():
            needs[name] += amount or 0
    if needs["GPU"] > 1:
        # An actor's share cannot span two GPUs.
        share = min(1, max(options.get("num_gpus") or 0 for options in actors))
        needs["GPU"] = math.ceil(round(needs["GPU"] / share / int(1 / share), 4))
    needs["CPU"] = max(needs["CPU"], _LEAST)
    return {name: round(amount, 4) for name, amount in needs.items() if amount}
