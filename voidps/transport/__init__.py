"""Ordered, exactly-once links between nodes, over ZeroMQ or in memory."""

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
