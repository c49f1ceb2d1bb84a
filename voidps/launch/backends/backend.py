"""Where nodes run: on this machine, unless a subclass takes them elsewhere."""

import contextlib
import socket
import sys
from collections.abc import Callable
from typing import Protocol

from voidps.config import Address, VoidConfiguration
from voidps.launch.backends.child import Child
from voidps.launch.cores import usable_cores
from voidps.launch.nodes import SUPERVISED, NodeSpec, Urgency, thread_limits


class NodeProcess(Protocol):
    """One life of one node."""

    async def run(self) -> int:
        """Start it and return its exit code, or minus the signal. Cancelling ends it."""

    def stop(self, urgency: Urgency) -> None:
        """Make `run` return. It may be called at any time, and again."""


class Backend(contextlib.ExitStack):
    """Leaving it releases what `prepare` took, even if that failed halfway."""

    makes_secret = False
    """Whether `prepare` gives a secret to a job that has none."""
    holds_port = False
    """Whether `prepare` has secured the master's port, so that all nodes can start at once."""

    def prepare(self, config: VoidConfiguration) -> VoidConfiguration:
        """Get ready for this job, and return it with what the engine adds, such as an address."""
        if sys.platform != "linux" or config.bind or "master" in config.model_fields_set:
            return with_master_on("127.0.0.1", config)
        # Linux lets the master listen on a port that we have bound and do not listen on. It is
        # given to nobody else meanwhile, not even between two lives of the master.
        holder = self.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        self.holds_port = True
        return config.replace(master=str(Address(*holder.getsockname())))

    def process(self, node: NodeSpec, on_output: Callable[[bytes], None]) -> NodeProcess:
        """A process for `node` that has not been started."""
        added = thread_limits(usable_cores() // node.config.workers) | SUPERVISED
        return Child(node.command(), node.environment(added), on_output)


def with_master_on(host: str, config: VoidConfiguration) -> VoidConfiguration:
    """Unless the job says where its master is, put it on a free port of `host`."""
    if "master" in config.model_fields_set:
        return config
    if config.bind is None:
        return config.replace(master=str(Address(host, 0)))
    bind = Address.parse(config.bind)
    everywhere = bind.host in ("0.0.0.0", "::")
    return config.replace(master=str(Address(host if everywhere else bind.host, bind.port)))
