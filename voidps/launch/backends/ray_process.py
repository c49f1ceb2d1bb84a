"""One life of one node on Ray, as the launcher sees it."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import ray
from ray.exceptions import RayError

from voidps.config import Address
from voidps.errors import ConfigurationError
from voidps.launch.backends.ray_actor import NodeActor
from voidps.launch.backends.ray_files import JobFiles
from voidps.launch.backends.ray_placement import Placement
from voidps.launch.endings import BAD_USAGE, Exit
from voidps.launch.nodes import NodeSpec, Urgency, thread_limits
from voidps.node import Outcome

_COLLECT_SECONDS = 0.1  # so that a talkative script costs ten calls a second, not thousands
_KILLED = -9


class ActorProcess:
    def __init__(
        self,
        node: NodeSpec,
        variables: dict[str, str],
        placement: Placement,
        files: JobFiles,
        on_output: Callable[[bytes], None],
    ) -> None:
        self._node, self._placement, self._files = node, placement, files
        self._options = placement.options(node.name)
        self._variables = thread_limits(int(self._options["num_cpus"])) | variables
        self._on_output = on_output
        actor_class: Any = ray.remote(NodeActor)
        self._actor = actor_class.options(**self._options).remote()
        self._is_started = False

    async def run(self) -> int:
        try:
            await self._start()
            while True:
                output, code = await self._actor.collect.remote()
                self._on_output(output)
                if code is not None:
                    return int(code)
                await asyncio.sleep(_COLLECT_SECONDS)
        except RayError as error:
            self._say(f"\nRay lost this node: {error}")
            return _KILLED
        except ConfigurationError as error:
            self._on_output(Exit(BAD_USAGE, str(error), Outcome.FAILED, True).report().encode())
            return BAD_USAGE
        finally:
            ray.kill(self._actor)

    def stop(self, urgency: Urgency) -> None:
        if self._is_started:
            self._actor.stop.remote(urgency)
        else:
            ray.kill(self._actor)

    async def _start(self) -> None:
        config = self._node.config
        try:
            async with asyncio.timeout(config.connect_timeout):
                machine = await self._actor.machine.remote()
        except TimeoutError:
            raise ConfigurationError(
                f"Ray did not place it within connect_timeout ({config.connect_timeout:g} s): "
                f"{self._placement.needs(self._node.name)}; see `resources` and `ray status`"
            ) from None
        config = config.replace(local_rank=self._placement.arrived(self._node.name, machine))
        if config.relays and config.relay and not (at := Address.parse(config.relay)).is_loopback():
            config = config.replace(relay=str(Address(machine.address, at.port)))
        config, directory = await self._files.bring(self._actor, machine, config, self._say)
        # Variables travel as an argument: Ray logs a runtime_env, and puts it on a command line.
        await self._actor.start.remote(
            replace(self._node, config=config), directory, self._variables
        )
        self._is_started = True

    def _say(self, line: str) -> None:
        self._on_output(f"{line}\n".encode(errors="replace"))
