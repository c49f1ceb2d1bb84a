"""The actor that runs one node's process on a Ray machine, and holds its output for collection."""

import asyncio
import os
from dataclasses import dataclass
from pathlib import Path

import ray

from voidps.launch.backends.child import Child
from voidps.launch.backends.shipping import unpack
from voidps.launch.nodes import SUPERVISED, NodeSpec, Urgency

_HELD_BYTES = 16 << 20


@dataclass(frozen=True)
class Machine:
    """What Ray calls a node."""

    id: str
    address: str

    @staticmethod
    def here() -> "Machine":
        address = ray.util.get_node_ip_address()  # type: ignore[no-untyped-call]
        return Machine(ray.get_runtime_context().get_node_id(), address)


class NodeActor:
    """If Ray ends the actor, the child's keeper ends the node."""

    def __init__(self) -> None:
        self._output = bytearray()
        self._news = asyncio.Event()

    async def machine(self) -> Machine:
        return Machine.here()

    async def sees(self, paths: list[Path]) -> bool:
        return all(map(os.path.exists, paths))

    async def unpack(self, archive: bytes, folder: Path | None) -> Path:
        return unpack(archive, folder)

    async def start(self, node: NodeSpec, folder: Path, variables: dict[str, str]) -> None:
        """`collect` and `stop` are for after that."""
        environment = node.environment(variables | SUPERVISED) | {"PWD": str(folder)}
        folder.mkdir(parents=True, exist_ok=True)
        # Ray kills the children of an actor that it ends.
        self._child = Child(node.command(), environment, self._hold, folder, behind_decoy=True)
        self._running = asyncio.create_task(self._child.run())
        self._running.add_done_callback(lambda _: self._news.set())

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
