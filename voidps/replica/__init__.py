"""One model, copied on every node through one ordered log.

A driver for it subclasses `ReplicaDriver`; `voidps.replica.algorithm` says what it has to supply.
"""

from voidps.replica import dense
from voidps.replica.algorithm import Occasion, Verdict, Work
from voidps.replica.driver import ReplicaDriver
from voidps.replica.entries import Update
from voidps.replica.layout import Array, Arrays, Layout, TensorSpec
from voidps.replica.ledger import Ledger, Member
from voidps.replica.model import LocalModel, SharedModel
from voidps.replica.observation import AppliedUpdate
from voidps.replica.tail import IndexedTail

__all__ = [
    "AppliedUpdate",
    "Array",
    "Arrays",
    "IndexedTail",
    "Layout",
    "Ledger",
    "LocalModel",
    "Member",
    "Occasion",
    "ReplicaDriver",
    "SharedModel",
    "TensorSpec",
    "Update",
    "Verdict",
    "Work",
    "dense",
]
