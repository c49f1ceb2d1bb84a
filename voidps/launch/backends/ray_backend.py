"""Shards and workers as Ray actors. Ray places them; training traffic stays on ZeroMQ."""

import asyncio
import json
import logging
import os
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from voidps.config import VoidConfiguration
from voidps.config.environment import SECRET
from voidps.config.secret import write_secret
from voidps.errors import ConfigurationError
from voidps.launch.backends.backend import Backend, NodeProcess, with_master_on
from voidps.launch.backends.ray_actor import NodeActor
from voidps.launch.backends.shipping import Shipment
from voidps.launch.endings import Exit
from voidps.launch.nodes import MASTER, NodeName, NodeSpec, Urgency, thread_limits
from voidps.node import Outcome

_COLLECT_SECONDS = 0.1  # so that a talkative script costs ten calls a second, not thousands
_KILLED = -9


class RayBackend(Backend):
    """Joins the cluster at RAY_ADDRESS, or starts a Ray of its own. The master stays here."""

    makes_secret = True

    def __init__(self) -> None:
        super().__init__()
        self._latest: dict[NodeName, _ActorProcess] = {}

    def prepare(self, config: VoidConfiguration) -> VoidConfiguration:
        for role, options in config.resources.items():
            try:
                ray.remote(NodeActor).options(**options)
            except (ValueError, TypeError) as error:
                raise config.error_at("resources", role, cause=str(error)) from None
        scratch = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="voidps-")))
        self._shipment = Shipment.of(config)
        config = self._shipment.with_fixed_paths(config)
        self._shipment.stage(scratch / "job")
        address = os.environ.get("RAY_ADDRESS")
        self._connect(address, scratch / "job")

        # By default a node takes one CPU, or less where that lets all of them fit.
        share = ray.cluster_resources().get("CPU", 0) / (config.workers + config.shards)
        defaults = {"num_cpus": min(1, int(share * 100) / 100), "scheduling_strategy": "SPREAD"}
        self._options: dict[str, dict[str, Any]] = {
            role: defaults | config.resources.get(role, {}) for role in ("shard", "worker")
        }
        if config.secret() is None and not config.insecure:
            config = config.replace(secret_file=(config.output or scratch) / "run.secret")
            assert config.secret_file is not None
            config.secret_file.unlink(missing_ok=True)
            write_secret(config.secret_file)
            self.callback(config.secret_file.unlink, missing_ok=True)
        here = ray.util.get_node_ip_address()  # type: ignore[no-untyped-call]
        return with_master_on(here if address else "127.0.0.1", config)

    def _connect(self, address: str | None, files: Path) -> None:
        files.mkdir(exist_ok=True)
        own: dict[str, Any] = {} if address else {"include_dashboard": False}
        self.callback(ray.shutdown)
        try:
            ray.init(
                address or "local",
                runtime_env={"working_dir": str(files)},
                logging_level=logging.WARNING,
                **own,
            )
        except (OSError, ValueError, RuntimeError, RayError) as error:
            where = f"the Ray cluster at {address}" if address else "a local Ray"
            raise ConfigurationError(f"cannot start the job on {where}: {error}") from None

    def process(self, node: NodeSpec, on_output: Callable[[bytes], None]) -> NodeProcess:
        name, config = node.name, node.config
        if name == MASTER:
            return super().process(node, on_output)
        options = self._options[name.role]
        if name.role == "shard" and (before := self._latest.get(name)) and before.machine:
            # Its checkpoints are on that machine's disk.
            same_machine = NodeAffinitySchedulingStrategy(before.machine, soft=True)
            options = options | {"scheduling_strategy": same_machine}
        # The secret travels as an argument: Ray would put a runtime_env on a command line.
        variables = thread_limits(int(options["num_cpus"])) | {SECRET: config.secret() or ""}
        node = replace(node, config=config.replace(secret_file=None))
        arguments = (node, self._shipment, variables)
        self._latest[name] = _ActorProcess(options, arguments, config.connect_timeout, on_output)
        return self._latest[name]


class _ActorProcess:
    def __init__(
        self,
        options: dict[str, Any],
        arguments: tuple[Any, ...],
        patience: float,
        on_output: Callable[[bytes], None],
    ) -> None:
        self._options = options
        self._patience = patience
        self._on_output = on_output
        actor_class: Any = ray.remote(NodeActor)
        self._actor = actor_class.options(**options).remote()
        self._starting = self._actor.start.remote(*arguments)
        self.machine: str | None = None

    async def run(self) -> int:
        try:
            async with asyncio.timeout(self._patience):
                self.machine = await self._starting
            while True:
                output, code = await self._actor.collect.remote()
                self._on_output(output)
                if code is not None:
                    return int(code)
                await asyncio.sleep(_COLLECT_SECONDS)
        except TimeoutError:
            wanted = {k: v for k, v in self._options.items() if k != "scheduling_strategy"}
            cause = (
                f"Ray did not place it within connect_timeout ({self._patience:g} s): "
                f"it needs {json.dumps(wanted)}; see `resources` and `ray status`"
            )
            self._on_output(Exit(1, cause, Outcome.FAILED, True).report().encode())
            return 1
        except RayError as error:
            self._on_output(f"\nRay lost this node: {error}\n".encode())
            return _KILLED
        finally:
            ray.kill(self._actor)

    def stop(self, urgency: Urgency) -> None:
        if self.machine is not None:
            self._actor.stop.remote(urgency)
        else:
            ray.kill(self._actor)
