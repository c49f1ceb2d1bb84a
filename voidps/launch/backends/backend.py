"""Where nodes run. The supervisor needs only this much of an engine."""

import contextlib
import os
import socket
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable

from voidps.config import Address, VoidConfiguration
from voidps.launch import nodes
from voidps.launch.backends.child import Child
from voidps.launch.nodes import NodeName, Urgency


class NodeProcess(ABC):
    """One life of one node."""

    @abstractmethod
    async def run(self) -> int:
        """Start it and return its exit code, or minus the signal. Cancelling ends it."""

    @abstractmethod
    def stop(self, urgency: Urgency) -> None:
        """Make `run` return. It may be called at any time, and again."""


class Backend(ABC):
    makes_secret = False
    """Whether `prepare` gives a secret to a job that has none."""
    holds_port = False
    """Whether `prepare` has secured the master's port, so that all nodes can start at once."""

    @abstractmethod
    def prepare(self, config: VoidConfiguration) -> VoidConfiguration:
        """Get ready for this job, and return it with what the engine adds, such as an address."""

    @abstractmethod
    def process(
        self,
        node: NodeName,
        config: VoidConfiguration,
        resume: bool,
        on_output: Callable[[bytes], None],
    ) -> NodeProcess:
        """A process for `node` that has not been started."""

    @abstractmethod
    def close(self) -> None:
        """Release what `prepare` took, even if it failed halfway."""


class LocalProcess(NodeProcess):
    def __init__(
        self,
        node: NodeName,
        config: VoidConfiguration,
        resume: bool,
        on_output: Callable[[bytes], None],
    ) -> None:
        added = nodes.thread_limits(nodes.usable_cores() // config.workers) | nodes.SUPERVISED
        self._command = nodes.command(node.role, config, resume)
        self._environment = nodes.environment(node.role, config, {**os.environ, **added})
        self._child = Child(on_output)

    async def run(self) -> int:
        return await self._child.run(self._command, self._environment)

    def stop(self, urgency: Urgency) -> None:
        self._child.stop(urgency)


class LocalBackend(Backend):
    """Every node is a process on this machine."""

    def __init__(self) -> None:
        self._held = contextlib.ExitStack()

    def prepare(self, config: VoidConfiguration) -> VoidConfiguration:
        if sys.platform != "linux" or config.bind or "master" in config.model_fields_set:
            return with_master_on("127.0.0.1", config)
        # Linux lets the master listen on a port that we have bound and do not listen on. It is
        # given to nobody else meanwhile, not even between two lives of the master.
        holder = self._held.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        self.holds_port = True
        return config.replace(master=str(Address(*holder.getsockname())))

    def process(
        self,
        node: NodeName,
        config: VoidConfiguration,
        resume: bool,
        on_output: Callable[[bytes], None],
    ) -> NodeProcess:
        return LocalProcess(node, config, resume, on_output)

    def close(self) -> None:
        self._held.close()


def with_master_on(host: str, config: VoidConfiguration) -> VoidConfiguration:
    """Unless the job says where its master is, put it on a free port of `host`."""
    if "master" in config.model_fields_set:
        return config
    if config.bind is None:
        return config.replace(master=str(Address(host, 0)))
    bind = Address.parse(config.bind)
    everywhere = bind.host in ("0.0.0.0", "::")
    return config.replace(master=str(Address(host if everywhere else bind.host, bind.port)))
