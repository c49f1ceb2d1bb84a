"""Everything that can be found wrong before a process is started."""

import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

from voidps.config import Address, VoidConfiguration
from voidps.config.values import Role
from voidps.launch.relays import check_relays
from voidps.node import TrainerProvider
from voidps.node.metrics.tensorboard_files import check_tensorboard
from voidps.node.roles.handshake import may_go_public


def check_job(config: VoidConfiguration, *, gets_secret: bool = False) -> TrainerProvider:
    """Load the drivers, and check their options and the files that the job names."""
    if config._is_from_empty_file:
        raise config.error_at(cause="the job file is empty; `voidps init` writes one to start from")
    provider = TrainerProvider.from_config(config)
    config.secret()
    if not gets_secret:
        _check_closed(config)
    _check_output(config)
    check_relays(config)
    check_tensorboard(config)
    _check_script(config)
    for driver in provider.drivers:
        driver.preflight(config)
    return provider


def check_node(config: VoidConfiguration, role: Role) -> None:
    """Like `check_job`, without what only other machines need, such as a worker's script."""
    config.secret()
    if role == "relay":  # it runs none of the user's code, so its machine need not have it
        return
    provider = TrainerProvider.from_config(config)
    if role == "worker":
        _check_script(config)
        check_workers_have_work(config, provider)


def check_workers_have_work(config: VoidConfiguration, provider: TrainerProvider) -> None:
    if not config.script_arguments and not any(driver.has_work for driver in provider.drivers):
        raise config.error_at("script", cause="workers need a script to run, as in train.py")


def _check_closed(config: VoidConfiguration) -> None:
    listening = ["bind" if config.bind else "master"]
    if config.relays and config.relay:
        listening.append("relay")
    for key in listening:
        address = Address.parse(getattr(config, key))
        if not may_go_public(config) and not address.is_loopback():
            raise config.error_at(
                key,
                cause=f"{address} is beyond loopback, so the job needs `secret_file` (see `voidps "
                "keygen`) or VOIDPS_SECRET, or else `insecure: true`",
            )


def _check_output(config: VoidConfiguration) -> None:
    for path in (config.output, *config.output.parents) if config.output else ():
        if os.path.isfile(path):
            raise config.error_at("output", cause=f"cannot write there: {path} is a file")


def _check_script(config: VoidConfiguration) -> None:
    if config.script is not None and not config.script.is_file():
        raise config.error_at(
            "script", cause=f"there is no file {config.script}; paths are relative to the job file"
        )
    if config.module is None:
        return
    if (found := _find_module(config, config.module)) is None:
        cause = f"there is no module {config.module} in the job file's folder, nor is it installed"
        raise config.error_at("module", cause=cause)
    is_package = found.submodule_search_locations is not None
    if is_package and _find_module(config, f"{config.module}.__main__") is None:
        cause = f"{config.module} is a package without __main__.py; name a module in it"
        raise config.error_at("module", cause=cause)


def _find_module(config: VoidConfiguration, name: str) -> ModuleSpec | None:
    """Without importing the packages above it, which would run the user's code in the launcher."""
    top, *inner = name.split(".")
    path = [str(config.folder), *sys.path] if config.folder else sys.path
    found = PathFinder.find_spec(top, path) or importlib.util.find_spec(top)
    for part in inner:
        found = found and PathFinder.find_spec(part, list(found.submodule_search_locations or ()))
    return found
