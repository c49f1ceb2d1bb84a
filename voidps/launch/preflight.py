"""Everything that can be found wrong before a process is started."""

from voidps.config import VoidConfiguration
from voidps.launch.nodes import Role
from voidps.node import TrainerProvider


def check_job(config: VoidConfiguration) -> TrainerProvider:
    """Load the drivers, and check their options and the files that the job names."""
    provider = TrainerProvider.from_config(config)
    config.secret()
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


def _check_script(config: VoidConfiguration) -> None:
    if config.script is not None and not config.script.is_file():
        raise config.error_at(
            "script", cause=f"there is no file {config.script}; paths are relative to the job file"
        )
