"""Nodes as Ray actors. Ray places them; training traffic stays on ZeroMQ."""

import logging
import os
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import ray
from ray._private import ray_constants
from ray.exceptions import RayError

from voidps.config import VoidConfiguration
from voidps.config.environment import SECRET
from voidps.config.secret import write_secret
from voidps.errors import ConfigurationError
from voidps.launch.backends.backend import Backend, NodeProcess, with_master_on
from voidps.launch.backends.own_ray import FOLLOWS_UV, own_ray
from voidps.launch.backends.ray_actor import Machine, NodeActor
from voidps.launch.backends.ray_files import JobFiles
from voidps.launch.backends.ray_placement import Placement
from voidps.launch.backends.ray_process import ActorProcess
from voidps.launch.backends.shipping import Shipment
from voidps.launch.nodes import MASTER, NodeSpec

logger = logging.getLogger("voidps")

_SUBMITTED_JOB = "RAY_JOB_CONFIG_JSON_ENV_VAR"


class RayBackend(Backend):
    """Joins the cluster at RAY_ADDRESS, or starts a Ray of its own. The master stays here."""

    makes_secret = True

    def prepare(self, config: VoidConfiguration) -> VoidConfiguration:
        _check(config)
        shipment = Shipment.of(config)
        config = shipment.with_fixed_paths(config)
        address = os.environ.get("RAY_ADDRESS")
        self._connect(address)
        self._files = JobFiles(shipment, config.output)
        self._placement = Placement(config)
        if config.secret() is None and not config.insecure:
            config = config.replace(secret_file=self._make_secret(config.output))
        return with_master_on(Machine.here().address if address else "127.0.0.1", config)

    def process(self, node: NodeSpec, on_output: Callable[[bytes], None]) -> NodeProcess:
        if node.name == MASTER:
            return super().process(node, on_output)
        variables = {name: os.environ[name] for name in node.config.pass_env}
        variables[SECRET] = node.config.secret() or ""
        node = replace(node, config=node.config.replace(secret_file=None))
        return ActorProcess(node, variables, self._placement, self._files, on_output)

    def _connect(self, address: str | None) -> None:
        if not {_SUBMITTED_JOB, FOLLOWS_UV} & os.environ.keys():
            # Under `uv run`, Ray would upload the working directory, secrets and all, and have uv
            # install the project anew in it. Ray has read the variable when it was imported.
            ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False
        try:
            cluster = address or self.enter_context(own_ray())
            self.callback(ray.shutdown)
            ray.init(cluster, logging_level=logging.WARNING)
        except (OSError, ValueError, RuntimeError, RayError) as error:
            where = f"the Ray cluster at {address}" if address else "a local Ray"
            raise ConfigurationError(f"cannot start the job on {where}: {error}") from None

    def _make_secret(self, output: Path | None) -> Path:
        folder = output or self.enter_context(tempfile.TemporaryDirectory(prefix="voidps-"))
        path = Path(folder, "run.secret")
        path.unlink(missing_ok=True)
        write_secret(path)
        self.callback(path.unlink, missing_ok=True)
        return path


def _check(config: VoidConfiguration) -> None:
    for role, options in config.resources.items():
        try:
            ray.remote(NodeActor).options(**options)
        except (ValueError, TypeError) as error:
            raise config.error_at("resources", role, cause=str(error)) from None
    if unset := [name for name in config.pass_env if name not in os.environ]:
        cause = f"the launcher's environment has no {', '.join(unset)} to pass on"
        raise config.error_at("pass_env", cause=cause)
    if config.output is not None and "working_dir_files" in config.output.parts:
        logger.warning(
            "the output, %s, is in Ray's cache, which Ray empties. "
            "To keep it, give an absolute path: --set output=FOLDER",
            config.output,
        )
