"""The node's own messages. docs/protocol.md tells in which order they go."""

import operator
import zlib
from dataclasses import dataclass, field
from typing import Any

import msgpack
import numpy as np

from voidps import errors
from voidps.node.job import Outcome
from voidps.node.peers import NodeRole
from voidps.wire import Frame, TrainingMessage, VoidMessage

_ERRORS = {
    name: kind
    for name, kind in vars(errors).items()
    if isinstance(kind, type) and issubclass(kind, errors.VoidError)
}


@dataclass(frozen=True)
class Fault:
    """One of voidps's errors, on the wire."""

    kind: str
    text: str

    @classmethod
    def of(cls, error: errors.VoidError) -> "Fault":
        kind = next(base for base in type(error).__mro__ if base in _ERRORS.values())
        return cls(kind.__name__, str(error))

    def error(self) -> errors.VoidError:
        return _ERRORS.get(self.kind, errors.VoidError)(self.text)


# Joining


@dataclass(frozen=True)
class Hello(VoidMessage):
    node: str
    role: NodeRole
    rank: int | None
    run: str
    """Empty until the node has been welcomed once."""
    is_observer: bool = False
    shards: int = 0
    drivers: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Each driver's options, by its class's name."""
    greetings: dict[str, Any] = field(default_factory=dict)
    address: str = ""
    """Where a shard or a relay listens."""
    launch_token: str | None = None
    generation: int = 0
    """That of the last master to welcome it."""
    finished_runs: tuple[str, ...] = ()
    """Those that its script has finished before."""
    has_relay: bool = False


@dataclass(frozen=True)
class Welcome(VoidMessage):
    node: str
    run: str
    rank: int | None
    shards: tuple[str, ...] = ()
    """The shards' addresses, for a worker."""
    generation: int = 0
    fallbacks: tuple[str, ...] = ()
    """Added by a relay: the addresses of the relays above it."""
    lineage: tuple[str, ...] = ()
    """Added by a relay: its id, and those of the relays that it is meant to be behind."""


@dataclass(frozen=True)
class JoinRefused(VoidMessage):
    fault: Fault
    is_final: bool = True
    """If not, the node may hold the last copy of its run, and is to keep dialling."""


@dataclass(frozen=True)
class Inventory(VoidMessage):
    """A shard's answer to its welcome: it is serving already, or could load these checkpoints."""

    is_serving: bool
    checkpoints: tuple[int, ...]


@dataclass(frozen=True)
class Roster(VoidMessage):
    shards: tuple[str, ...]
    checkpoint: int | None


@dataclass(frozen=True)
class ColumnsTaken(VoidMessage):
    """Of each table of a checkpoint with another number of shards, by the shards up to this one."""

    columns: dict[str, int]


@dataclass(frozen=True)
class Serving(VoidMessage):
    """A shard has reached the others, and its drivers are ready."""


# Relays. Each link that is dialled to one is carried on to the master, in a numbered tunnel.


@dataclass(frozen=True)
class TunnelOpened(VoidMessage):
    tunnel: int
    address: str


@dataclass(frozen=True)
class Admitted(VoidMessage):
    """The welcome for the node at the end of a tunnel, which becomes the relay's peer too."""

    tunnel: int
    node: str
    role: NodeRole
    welcome: Welcome


@dataclass(frozen=True)
class Upward(VoidMessage):
    tunnel: int
    ordinal: int
    frames: tuple[np.ndarray, ...]


@dataclass(frozen=True)
class Downward(VoidMessage):
    tunnels: tuple[int, ...]
    frames: tuple[np.ndarray, ...]


@dataclass(frozen=True)
class TunnelShut(VoidMessage):
    tunnel: int
    reason: str | None
    """None if the link is to be closed in good order."""


DigestRow = tuple[int, float, list[bytes]]
"""A tunnel, the seconds since its node was last heard, and that node's encoded reports."""


@dataclass(frozen=True)
class Digest(VoidMessage):
    """Reports are much alike, so many together take few bytes."""

    packed: bytes

    @classmethod
    def of(cls, rows: list[DigestRow]) -> "Digest":
        return cls(zlib.compress(msgpack.packb(rows, use_single_float=True)))

    def unpack(self) -> list[DigestRow]:
        try:
            rows = msgpack.unpackb(zlib.decompress(self.packed))
            return [
                (operator.index(tunnel), float(silence), [bytes(memoryview(r)) for r in reports])
                for tunnel, silence, reports in rows
            ]
        except (zlib.error, TypeError, ValueError, msgpack.UnpackException) as error:
            raise errors.ProtocolError(f"a relay's digest is malformed: {error}") from None


@dataclass(frozen=True)
class Knock(VoidMessage):
    """To a relay, on a link of its own. The relay knocks back if it has its link up."""

    lineage: tuple[str, ...] = ()
    """In the answer, as in `Welcome`."""


@dataclass(frozen=True)
class Moving(VoidMessage):
    """The sender is about to dial again, at a relay that is back."""


# Requests. The ids of these messages name the task.


@dataclass(frozen=True)
class Pick(VoidMessage):
    message: TrainingMessage | Frame


@dataclass(frozen=True)
class Piece(VoidMessage):
    piece: Any


@dataclass(frozen=True)
class Total(VoidMessage):
    result: Any


@dataclass(frozen=True)
class Done(VoidMessage):
    reply: Any = None
    fault: Fault | None = None


@dataclass(frozen=True)
class Stalled(VoidMessage):
    """A hook returned without contributing or finishing, so the task's clock starts."""


@dataclass(frozen=True)
class Cancel(VoidMessage):
    pass


@dataclass(frozen=True)
class Reply(VoidMessage):
    value: Any = None
    fault: Fault | None = None


@dataclass(frozen=True)
class MessageRefused(VoidMessage):
    """The link's message number `ordinal`, counted from 1 after the handshake, was refused."""

    ordinal: int
    reason: str


# Checkpoints


@dataclass(frozen=True)
class CheckpointWanted(VoidMessage):
    """From the master to itself."""


@dataclass(frozen=True)
class Pause(VoidMessage):
    pass


@dataclass(frozen=True)
class Save(VoidMessage):
    number: int
    keep: tuple[int, ...]


@dataclass(frozen=True)
class Proceed(VoidMessage):
    pass


@dataclass(frozen=True)
class Paused(VoidMessage):
    trained: int


@dataclass(frozen=True)
class Captured(VoidMessage):
    pass


@dataclass(frozen=True)
class Saved(VoidMessage):
    problem: str | None
    errno: int | None = None
    """Set if the disk is at fault."""


# Figures and endings


@dataclass(frozen=True)
class StepFigures:
    step: int
    figures: dict[str, float | str]


@dataclass(frozen=True)
class Report(VoidMessage):
    status: dict[str, Any]
    reported: tuple[StepFigures, ...] = ()


@dataclass(frozen=True)
class Finish(VoidMessage):
    stop: bool = False


@dataclass(frozen=True)
class Goodbye(VoidMessage):
    fault: Fault | None = None


@dataclass(frozen=True)
class JobEnded(VoidMessage):
    outcome: Outcome
    fault: Fault | None = None
    """Set if the job was cut short, so that there is no final model."""


# Launchers and `voidps status`. Each of these is answered by a `Reply`.


@dataclass(frozen=True)
class ControlHello(VoidMessage):
    launch_token: str | None = None


@dataclass(frozen=True)
class StatusRequest(VoidMessage):
    pass


@dataclass(frozen=True)
class ScriptExited(VoidMessage):
    rank: int | None
    code: int
    restarting: bool
    launch_token: str | None


@dataclass(frozen=True)
class StopJob(VoidMessage):
    failure: str | None
    """None for an interruption."""


NODE_MESSAGES: tuple[type[VoidMessage], ...] = (
    Frame,
    *(
        kind
        for kind in list(globals().values())
        if isinstance(kind, type) and issubclass(kind, VoidMessage) and kind.__module__ == __name__
    ),
)
