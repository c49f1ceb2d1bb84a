"""For those who write drivers: a job in one process, and the tests that every driver passes."""

from voidps.testing.cluster import Cluster
from voidps.testing.contracts import ReplicaDriverContract, ShardedDriverContract
from voidps.transport import MemoryNetwork, run_simulated

__all__ = [
    "Cluster",
    "MemoryNetwork",
    "ReplicaDriverContract",
    "ShardedDriverContract",
    "run_simulated",
]
