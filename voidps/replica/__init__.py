"""One model, copied on every node through one ordered log. It may import `node` and what is below.

A driver for it subclasses `ReplicaDriver`, and supplies the methods of `Algorithm`. Inside, each
line imports only from those under it:

    driver              the public face
    master/ | relay/ | worker/
                        a role each: state machines, and the shell that runs them
    reader/             a copy that follows the log, as all but the master have
    feeding/            the log on its way to readers, from the master or a relay
    saved/              a worker's own state on its disk
    role                what the roles' shells have in common
    log/                entries, the ledger, the algorithm and the messages
    leases/             which worker trains on which samples
    model/              the shared model and the caller's own
    dense, layout       arithmetic on flat arrays; their names, shapes and types
"""

from voidps.replica import dense
from voidps.replica.driver import ReplicaDriver
from voidps.replica.layout import Array, Arrays, Layout, TensorSpec
from voidps.replica.log.algorithm import Algorithm, Occasion, UpdateSize, Verdict, Work
from voidps.replica.log.entries import Update
from voidps.replica.log.ledger import Ledger, Member
from voidps.replica.log.observation import AppliedUpdate
from voidps.replica.log.tail import IndexedTail
from voidps.replica.model.local import LocalModel
from voidps.replica.model.shared import SharedModel
from voidps.replica.model.weights import Codec, Weights

__all__ = [
    "Algorithm",
    "AppliedUpdate",
    "Array",
    "Arrays",
    "Codec",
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
    "UpdateSize",
    "Verdict",
    "Weights",
    "Work",
    "dense",
]
