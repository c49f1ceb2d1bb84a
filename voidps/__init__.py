"""A parameter server that trains one model across ordinary machines."""

import atexit
import importlib
import os
from typing import TYPE_CHECKING, Any

from voidps.errors import (
    ConfigurationError,
    DriverError,
    HandshakeError,
    JobFinishedError,
    NonFiniteUpdateError,
    PeerLostError,
    ProtocolError,
    VoidError,
)

if TYPE_CHECKING:
    from voidps.config import Count, DriverOptions, PositiveCount, Seconds, VoidConfiguration
    from voidps.node import (
        BaseTrainer,
        Clipboard,
        DotAggregation,
        DriverContext,
        JobEvent,
        NodeClient,
        NodeRole,
        Peer,
        Storage,
        Tally,
        TrainerProvider,
        TrainingDriver,
        VectorAggregation,
        VoidAggregation,
        VoidParameterServer,
    )
    from voidps.training import (
        FitProgress,
        ModelParameterServer,
        ParallelWrapper,
        ParameterServerTrainer,
        TrainableModel,
    )
    from voidps.transport import Transport
    from voidps.wire import Frame, TrainingMessage, VoidMessage

__all__ = [
    "BaseTrainer",
    "Clipboard",
    "ConfigurationError",
    "Count",
    "DotAggregation",
    "DriverContext",
    "DriverError",
    "DriverOptions",
    "FitProgress",
    "Frame",
    "HandshakeError",
    "JobEvent",
    "JobFinishedError",
    "ModelParameterServer",
    "NodeClient",
    "NodeRole",
    "NonFiniteUpdateError",
    "ParallelWrapper",
    "ParameterServerTrainer",
    "Peer",
    "PeerLostError",
    "PositiveCount",
    "ProtocolError",
    "Seconds",
    "Storage",
    "Tally",
    "TrainableModel",
    "TrainerProvider",
    "TrainingDriver",
    "TrainingMessage",
    "Transport",
    "VectorAggregation",
    "VoidAggregation",
    "VoidConfiguration",
    "VoidError",
    "VoidMessage",
    "VoidParameterServer",
]

if os.environ.pop("VOIDPS_SUPERVISED", None):  # taken out, as it is not for the script's children
    from voidps.launcher_reports import report_uncaught_error

    atexit.register(report_uncaught_error)

_LAYERS = ("config", "wire", "transport", "node", "training")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """Import a name on first use, from the lowest layer that has it, to keep start-up short."""
        for layer in _LAYERS if name in __all__ else ():
            module = importlib.import_module(f"voidps.{layer}")
            if name in module.__all__:
                globals()[name] = getattr(module, name)
                return globals()[name]
        raise AttributeError(f"module 'voidps' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return list(__all__)
