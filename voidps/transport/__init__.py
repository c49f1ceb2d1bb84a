"""Ordered, exactly-once links between nodes, over ZeroMQ or in memory.

`base` is the contract. `endpoint` and `link` are the protocol, with no I/O and no clock. `shell`
puts asyncio over them, and `zeromq` and `memory` put a network under them.
Of voidps, it imports only `wire`, `config` and `errors`.
"""

from voidps.transport.base import Buffer, Link, LinkSettings, Transport
from voidps.transport.memory import MemoryNetwork
from voidps.transport.virtual_time import DeadlockError, run_simulated
from voidps.transport.zeromq import ZmqTransport

__all__ = [
    "Buffer",
    "DeadlockError",
    "Link",
    "LinkSettings",
    "MemoryNetwork",
    "Transport",
    "ZmqTransport",
    "run_simulated",
]
