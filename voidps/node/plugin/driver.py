"""The plugin API: what a node asks of an algorithm.

A node runs its drivers' hooks one at a time, and a hook never awaits a peer, so a driver needs no
locks. An exception in a request's hook fails that request at its sender, and the node goes on.
"""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, ClassVar, Protocol, SupportsFloat, no_type_check

from numpy.typing import ArrayLike
from pydantic import ValidationError

from voidps.config import DriverOptions, VoidConfiguration
from voidps.config.problems import explain
from voidps.errors import ConfigurationError, ProtocolError
from voidps.node.job import JobEvent, Tally
from voidps.node.peers import NodeRole, Peer
from voidps.node.plugin.clipboard import VoidAggregation
from voidps.node.plugin.context import DriverContext
from voidps.node.storage.arrays import Array, Row
from voidps.wire import Frame, TrainingMessage, VoidMessage


class NodeClient(Protocol):
    """What `work` and `export` use of the `VoidParameterServer` that they are given."""

    config: VoidConfiguration

    @property
    def rank(self) -> int | None: ...

    async def request(self, message: TrainingMessage | Frame) -> Any: ...

    async def get_vector(self, name: str, row: Row = None) -> Array: ...

    async def assign(self, name: str, value: ArrayLike, row: Row = None) -> None: ...

    def report(self, **figures: SupportsFloat | str) -> None: ...


class TrainingDriver:
    """An algorithm. Most drivers start from `BaseTrainer`, which spreads requests over shards."""

    target_message_class: ClassVar[type[VoidMessage]]
    message_classes: ClassVar[tuple[type[VoidMessage], ...]] = ()
    """Further types. `TrainingMessage`s are requests too; others go to `on_message`."""
    takes_frames: ClassVar[bool] = False
    """Whether a `Frame` arrives whole, with one reply. If not, its messages run one by one."""
    recovers_from_peers: ClassVar[bool] = False
    """Whether a run may be resumed although all of its checkpoints are damaged."""
    Options: ClassVar[type[DriverOptions]] = DriverOptions

    options: Any
    context: DriverContext

    def __init__(self, options: DriverOptions | None = None, **values: Any) -> None:
        if options is not None and values:
            raise ConfigurationError("give a driver its Options or keywords, not both")
        if isinstance(options, Mapping):
            options, values = None, dict(options)
        try:
            self.options = options or self.Options.model_validate(values)
        except ValidationError as error:
            raise explain(error, self.Options, values, {}) from None

    # Before the job

    def accepted_types(self) -> Collection[type[VoidMessage]]:
        return (self.target_message_class, *self.message_classes)

    def stands_in_for(self, kind: type["TrainingDriver"]) -> bool:
        """Whether this object, when given to a node, replaces a driver that the job file names."""
        return getattr(kind, "target_message_class", None) is self.target_message_class

    def runs_on(self, role: NodeRole, holds_slice: bool) -> bool:
        """Whether its hooks run on such a node. Elsewhere it only declares its messages."""
        return holds_slice

    def preflight(self, config: VoidConfiguration) -> None:
        """Raise `ConfigurationError` for whatever can be seen to be wrong before nodes start."""

    async def init(self, context: DriverContext) -> None:
        self.context = context

    # Requests

    async def start_training(self, message: Any) -> None:
        """A request has arrived. This runs on the one shard that took it."""
        raise NotImplementedError(f"{type(self).__name__} does not define start_training")

    async def pick_training(self, message: Any) -> None:
        """This shard's part of a request. It should end in `contribute` or `finish_training`."""
        raise NotImplementedError(f"{type(self).__name__} does not define pick_training")

    async def aggregation_finished(self, aggregation: Any) -> None:
        """Every shard has contributed. It should end in `contribute` or `finish_training`."""
        raise NotImplementedError(f"{type(self).__name__} does not define aggregation_finished")

    async def finish_training(self, message: Any, reply: Any = None) -> None:
        """This shard is done with the request, which completes when all that picked it are."""
        self.context.tasks.finish(message, reply)

    def join_replies(self, message: Any, replies: list[Any]) -> Any:
        """The sender's answer, from the shards' replies in order: the first that is not None."""
        return next((reply for reply in replies if reply is not None), None)

    def add_completion_hook(self, message: VoidMessage, hook: Callable[[Any], object]) -> None:
        """Call `hook(reply)` once the request has succeeded.

        On the shard that took the request that means on all shards; elsewhere, on this one.
        """
        self.context.tasks.add_completion_hook(message, hook)

    # Other traffic

    def greeting(self) -> Any:
        """What this node tells the master's driver whenever it dials: plain data or a message."""
        return None

    def check_greeting(self, peer: Peer, greeting: Any) -> None:
        """On the master: raise `HandshakeError` to turn `peer` away. `peer_joined` may follow."""

    async def peer_joined(self, peer: Peer) -> None:
        """A link has come up. On the master, `context.greeting_of(peer)` is what it said."""

    async def peer_left(self, peer: Peer) -> None:
        """A link has gone, and messages on it may be lost. The same peer may join again."""

    async def peer_finished(self, peer: Peer, stop: bool) -> None:
        """On the master: a worker has called `finish()`."""

    async def on_message(self, peer: Peer, message: Any) -> None:
        """A message from `context.send`. `ProtocolError` refuses it; any other fails the node."""
        raise ProtocolError(f"{type(self).__name__} takes no {type(message).__name__}")

    async def on_timer(self) -> None:
        """The time given to `context.call_at` has come."""

    async def on_job_event(self, event: JobEvent) -> None:
        """On the master: the job has entered a new phase."""

    # State and results

    async def before_checkpoint(self, is_interrupted: bool) -> Callable[[], object] | None:
        """On the master or a shard: `save_state` follows, with no other hook in between.

        `is_interrupted` is true on a master that stops after this checkpoint. During training, the
        master commits one only when the returned condition holds, or after `failure_timeout`.
        """
        return None

    def save_state(self) -> Mapping[str, Any]:
        """Arrays and JSON data kept outside `Storage`. No request is in flight on any shard.

        It runs on a thread. A read-only array is taken never to change, and is not copied.
        """
        return {}

    def load_state(self, state: dict[str, Any]) -> None:
        """Follows `init` when the run is resumed from a checkpoint."""

    def tally(self) -> Tally:
        """The counts that the job's outcome rests on. It may be called between hooks.

        By default it has the keys `updates` and `steps` of `statistics`, if they are there.
        """
        try:
            given = self.statistics()
            steps = int(given["steps"]) if "steps" in given else None
            return Tally(int(given.get("updates", 0)), steps)
        except Exception:  # whatever is wrong with the statistics, the outcome does not suffer
            return Tally()

    def statistics(self) -> dict[str, Any]:
        """Further JSON data for `stats`, the status and the summary. As `tally`, between hooks."""
        return {}

    def model_arrays(self) -> Mapping[str, Array]:
        """On the master: what the model file holds beside the arrays in `Storage`."""
        return {}

    def result_files(self, config: VoidConfiguration) -> Collection[Path]:
        """What `export` writes. A later run moves those in `output` aside with the model."""
        return ()

    @no_type_check  # so that a driver may annotate `node` as the server that it is
    async def export(self, node: NodeClient) -> None:
        """On the master, at the end: write other results. No hook, so it may await requests."""

    @no_type_check
    async def work(self, node: NodeClient) -> None:
        """The program of a worker that has no script. No hook, so it may await requests."""

    @property
    def has_work(self) -> bool:
        return type(self).work is not TrainingDriver.work


class BaseTrainer(TrainingDriver):
    """A driver whose requests go to every shard, and whose pieces meet on the `Clipboard`."""

    async def start_training(self, message: Any) -> None:
        self.pick_everywhere(message)

    def pick_everywhere(self, message: Any) -> None:
        """Have every shard pick `message`. A new one takes the ids of the request being started."""
        self.context.tasks.pick_everywhere(message)

    def contribute(self, message: Any, kind: type[VoidAggregation], piece: Any) -> None:
        """Give this shard's piece, which must not change afterwards.

        `aggregation_finished` follows on every shard, with `message` and the result.
        """
        self.context.tasks.contribute(message, kind, piece)
