"""The actor that runs one node's process on a Ray machine, and holds its output for collection."""

import asyncio
from dataclasses import replace
from pathlib import Path

import ray

from voidps.launch.backends.child import Child
from voidps.launch.backends.shipping import Shipment
from voidps.launch.nodes import SUPERVISED, NodeSpec, Urgency

_HELD_BYTES = 16 << 20


class NodeActor:
    """If Ray ends the actor, the child's keeper ends the node."""

    def __init__(self) -> None:
        self._output = bytearray()
        self._news = asyncio.Event()

    async def start(self, node: NodeSpec, shipment: Shipment, variables: dict[str, str]) -> str:
        """Returns the id of the machine. The other methods are for after that."""
        # Ray starts an actor in the shipped folder, and puts that on the import path.
        node = replace(node, config=shipment.unpacked_at(Path.cwd(), node.config))
        self._child = Child(node.command(), node.environment(variables | SUPERVISED), self._hold)
        self._running = asyncio.create_task(self._child.run())
        self._running.add_done_callback(lambda _: self._news.set())
        return ray.get_runtime_context().get_node_id()

    async def collect(self) -> tuple[bytes, int | None]:
        """Wait for new output. The last of it comes with the exit code."""
        await self._news.wait()
        self._news.clear()
        output, self._output = bytes(self._output), bytearray()
        return output, self._running.result() if self._running.done() else None

    async def stop(self, urgency: Urgency) -> None:
        self._child.stop(urgency)

    def _hold(self, data: bytes) -> None:
        self._output += data
        del self._output[:-_HELD_BYTES]
        self._news.set()
