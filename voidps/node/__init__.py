"""The node, and the API through which drivers use it."""

from voidps.node.clipboard import Clipboard, DotAggregation, VectorAggregation, VoidAggregation
from voidps.node.concurrency import uninterrupted
from voidps.node.context import DriverContext
from voidps.node.control import JobControl
from voidps.node.driver import BaseTrainer, JobEvent, TrainingDriver
from voidps.node.job import LinkedWorker, Phase, Tally, WorkerTally
from voidps.node.output import archive_earlier_run, json_form
from voidps.node.provider import TrainerProvider
from voidps.node.roles import NodeRole, Peer
from voidps.node.server import VoidParameterServer
from voidps.node.storage import Storage
from voidps.node.tensor_file import dtype_named

__all__ = [
    "BaseTrainer",
    "Clipboard",
    "DotAggregation",
    "DriverContext",
    "JobControl",
    "JobEvent",
    "LinkedWorker",
    "NodeRole",
    "Peer",
    "Phase",
    "Storage",
    "Tally",
    "TrainerProvider",
    "TrainingDriver",
    "VectorAggregation",
    "VoidAggregation",
    "VoidParameterServer",
    "WorkerTally",
    "archive_earlier_run",
    "dtype_named",
    "json_form",
    "uninterrupted",
]
