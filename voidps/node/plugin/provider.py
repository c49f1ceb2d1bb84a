"""Finding a job's drivers, and the driver for a message."""

import functools
import importlib
import inspect
import sys
from collections.abc import Iterable
from importlib.metadata import EntryPoint, EntryPoints, entry_points
from typing import Self

from voidps.config import DriverOptions, VoidConfiguration
from voidps.errors import ConfigurationError, DriverError
from voidps.node.plugin.driver import TrainingDriver
from voidps.wire import Frame, VoidMessage

ENTRY_POINT_GROUP = "voidps.trainers"

_ASYNC_HOOKS = inspect.getmembers(TrainingDriver, inspect.iscoroutinefunction)


class TrainerProvider:
    """A node's drivers. Each message type belongs to exactly one of them."""

    def __init__(self, drivers: Iterable[TrainingDriver] = ()) -> None:
        self.drivers: list[TrainingDriver] = []
        self._by_type: dict[type[VoidMessage], TrainingDriver] = {}
        for driver in drivers:
            self.register(driver)

    @classmethod
    def from_config(cls, config: VoidConfiguration, given: Iterable[TrainingDriver] = ()) -> Self:
        """The drivers that `config` names, but for those that one in `given` stands in for."""
        provider = cls(given := list(given))
        for name in config.drivers:
            kind = load_driver_class(config, name)
            if not any(driver.stands_in_for(kind) for driver in given):
                driver = build_driver(config, name, kind)
                try:
                    provider.register(driver)
                except ConfigurationError as error:
                    raise config.error_at("drivers", name, cause=str(error)) from None
        return provider

    def register(self, driver: TrainingDriver) -> None:
        name = type(driver).__name__
        if not isinstance(driver, TrainingDriver):
            raise ConfigurationError(f"{driver!r} is not an instance of a TrainingDriver")
        if not hasattr(driver, "target_message_class"):
            raise ConfigurationError(f"{name} does not set target_message_class")
        for hook, base in _ASYNC_HOOKS:
            if not inspect.iscoroutinefunction(getattr(driver, hook, base)):
                raise ConfigurationError(f"{name}.{hook} must be defined with `async def`")
        types = list(driver.accepted_types())
        for kind in types:
            if not (isinstance(kind, type) and issubclass(kind, VoidMessage)):
                raise ConfigurationError(f"{name} declares {kind!r}, which is not a VoidMessage")
            if "__dataclass_fields__" not in vars(kind) and _declares_fields(kind):
                raise ConfigurationError(f"{kind.__name__} needs @dataclass(frozen=True)")
            if kind in self._by_type:
                other = type(self._by_type[kind]).__name__
                raise ConfigurationError(
                    f"{other} and {name} both take {kind.__name__}, so a job can have only one"
                )
        self.drivers.append(driver)
        self._by_type |= dict.fromkeys(types, driver)

    @property
    def message_types(self) -> list[type[VoidMessage]]:
        return list(self._by_type)

    def get_trainer(self, message: VoidMessage) -> TrainingDriver:
        """The driver for the message's type; for a `Frame`, that of its first message."""
        if isinstance(message, Frame) and message.messages:
            message = message.messages[0]
        if driver := self._by_type.get(type(message)):
            return driver
        names = ", ".join(type(driver).__name__ for driver in self.drivers) or "none"
        raise DriverError(f"no driver takes {type(message).__name__}; the drivers are: {names}")

    def preflight(self, config: VoidConfiguration) -> None:
        for driver in self.drivers:
            driver.preflight(config)


def without_plugins(config: VoidConfiguration) -> VoidConfiguration:
    """For a relay, which runs none of the user's code."""
    installed = _installed_drivers(tuple(sys.path))
    own = {point.name for point in installed if point.module.startswith("voidps.")}
    drivers = {name: options for name, options in config.drivers.items() if name in own}
    return config.model_copy(update={"drivers": drivers, "folder": None})


def _declares_fields(kind: type) -> bool:
    return bool(inspect.get_annotations(kind)) or "__init__" in vars(kind)


def load_driver_class(config: VoidConfiguration, name: str) -> type[TrainingDriver]:
    """Import an entry point or `module:Class`. No other plugin is touched."""
    if config.folder is not None and str(config.folder) not in sys.path:
        sys.path.insert(0, str(config.folder))
        importlib.invalidate_caches()
    installed = _installed_drivers(tuple(sys.path))
    known = f"the installed drivers are {', '.join(sorted(installed.names))}; or give module:Class"
    if name not in installed.names and ":" not in name:
        raise config.error_at("drivers", name, cause=f"no driver has this name: {known}")
    try:
        point = EntryPoint(name, name, ENTRY_POINT_GROUP) if ":" in name else installed[name]
        kind = point.load()
    except Exception as error:  # importing runs the plugin's code, which may raise anything
        cause = f"cannot be loaded ({type(error).__name__}: {error}): {known}"
        raise config.error_at("drivers", name, cause=cause) from error
    if not (isinstance(kind, type) and issubclass(kind, TrainingDriver)):
        raise config.error_at("drivers", name, cause=f"is not a TrainingDriver class: {known}")
    return kind


@functools.cache
def _installed_drivers(import_path: tuple[str, ...]) -> EntryPoints:
    """Looking reads every installed package's metadata, so it is done once for each path."""
    return entry_points(group=ENTRY_POINT_GROUP)


def build_driver(
    config: VoidConfiguration, name: str, kind: type[TrainingDriver]
) -> TrainingDriver:
    if not issubclass(kind.Options, DriverOptions):
        raise config.error_at("drivers", name, cause="its Options must subclass DriverOptions")
    options = config.driver_options(name, kind.Options)
    try:
        return kind(options)
    except Exception as error:
        cause = f"{kind.__name__}(options) raised {type(error).__name__}: {error}"
        raise config.error_at("drivers", name, cause=cause) from error
