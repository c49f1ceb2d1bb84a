"""Everything that can be found wrong before a process is started."""

import os

from voidps.config import Address, VoidConfiguration
from voidps.config.values import Role
from voidps.node import TrainerProvider
from voidps.node.metrics.tensorboard_files import check_tensorboard
from voidps.node.roles.handshake import may_go_public


def check_job(config: VoidConfiguration, *, gets_secret: bool = False) -> TrainerProvider:
    """Load the drivers, and check their options and the files that the job names."""
    provider = TrainerProvider.from_config(config)
    config.secret()
    if not gets_secret:
        _check_closed(config)
    _check_output(config)
    check_tensorboard(config)
    _check_script(config)
    for driver in provider.drivers:
        driver.preflight(config)
    return provider


def check_node(config: VoidConfiguration, role: Role) -> None:
    """Like `check_job`, without what only other machines need, such as a worker's script."""
    provider = TrainerProvider.from_config(config)
    config.secret()
    if role == "worker":
        _check_script(config)
        check_workers_have_work(config, provider)


def check_workers_have_work(config: VoidConfiguration, provider: TrainerProvider) -> None:
    if config.script is None and not any(driver.has_work for driver in provider.drivers):
        raise config.error_at("script", cause="workers need a script to run, as in train.py")


def _check_closed(config: VoidConfiguration) -> None:
    address = Address.parse(config.bind or config.master)
    if not may_go_public(config) and not address.is_loopback():
        raise config.error_at(
            "bind" if config.bind else "master",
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
