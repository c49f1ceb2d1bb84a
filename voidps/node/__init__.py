"""The node, and the API through which drivers use it. It knows no algorithm.

Imports run down this list: `server` and `control`, the two ways in; `roles/`; `requests/`;
`plugin/`; `metrics/`; `storage/`; and the other modules here, which all of those share.
"""

from voidps.node.concurrency import uninterrupted
from voidps.node.control import JobControl
from voidps.node.job import JobEvent, LinkedWorker, Outcome, Phase, Tally, WorkerTally
from voidps.node.peers import NodeRole, Peer
from voidps.node.plugin.clipboard import (
    Clipboard,
    DotAggregation,
    VectorAggregation,
    VoidAggregation,
)
from voidps.node.plugin.context import DriverContext
from voidps.node.plugin.driver import BaseTrainer, NodeClient, TrainingDriver
from voidps.node.plugin.provider import TrainerProvider
from voidps.node.server import VoidParameterServer
from voidps.node.status import JobStatus, NodeState, NodeStatus, Summary
from voidps.node.storage.arrays import Storage
from voidps.node.storage.output import archive_earlier_run, json_form
from voidps.node.storage.tensor_file import dtype_named

__all__ = [
    "BaseTrainer",
    "Clipboard",
    "DotAggregation",
    "DriverContext",
    "JobControl",
    "JobEvent",
    "JobStatus",
    "LinkedWorker",
    "NodeClient",
    "NodeRole",
    "NodeState",
    "NodeStatus",
    "Outcome",
    "Peer",
    "Phase",
    "Storage",
    "Summary",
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
