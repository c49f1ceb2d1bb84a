"""What the roles have in common: the asyncio shell round their state machines."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from voidps.node import DriverContext, JobEvent, Peer, Tally
from voidps.replica.layout import Layout
from voidps.replica.log.copy import Copy
from voidps.replica.log.observation import Observation
from voidps.replica.log.protocol import Greeting, Outgoing
from voidps.replica.log.transfer import StateProvider
from voidps.replica.model.local import LocalModel
from voidps.replica.model.shared import SharedModel
from voidps.wire import VoidMessage

logger = logging.getLogger("voidps")

_Result = TypeVar("_Result")

MAX_INLINE_BYTES = 16 << 20
"""Work on a larger model could hold the loop up for more than about 20 ms."""


@dataclass
class RoleSetup:
    """What a caller gives a node before it starts. It decides the node's role."""

    observation: Observation
    local: LocalModel | None = None
    """A worker's model."""
    state_provider: StateProvider | None = None
    first_model: SharedModel | None = None
    """A master's. The job's model is then kept in these arrays."""
    is_observer: bool = False
    observed_layout: Layout | None = None
    is_taken: bool = False
    """Whether a server has made the driver its own."""


class StateMachine(Protocol):
    """It takes events, and never waits. What it wants to send gathers in `out`."""

    out: Outgoing
    bypass: bool

    @property
    def copy(self) -> Copy | None: ...


class LogRole:
    """A node's part in the log. The hooks are `TrainingDriver`'s, and do nothing by default."""

    def __init__(self, context: DriverContext, machine: StateMachine, setup: RoleSetup) -> None:
        self.context = context
        self.observation = setup.observation
        self.master_id: str | None = None
        """The linked master, to which messages without a recipient go."""
        self._machine = machine
        self._timer: float | None = None

    @property
    def copy(self) -> Copy | None:
        return self._machine.copy

    @property
    def bypass(self) -> bool:
        return self._machine.bypass

    @bypass.setter
    def bypass(self, value: bool) -> None:
        if value != self._machine.bypass:
            self._machine.bypass = value
            self.context.wake()

    def greeting(self) -> Greeting | None:
        return None

    def check_greeting(self, peer: Peer, greeting: Any) -> None: ...

    async def peer_changed(self, peer: Peer, *, is_linked: bool) -> None: ...

    async def on_message(self, peer: Peer, message: VoidMessage) -> None: ...

    async def on_timer(self) -> None: ...

    async def on_job_event(self, event: JobEvent) -> None: ...

    async def apply_buffered(self) -> None: ...

    async def before_checkpoint(self, is_interrupted: bool) -> Callable[[], object] | None: ...

    def save_state(self) -> Mapping[str, Any]:
        return {}

    def load_state(self, state: dict[str, Any]) -> None: ...

    def tally(self) -> Tally:
        return Tally(updates=self.copy.ledger.updates if self.copy else 0)

    async def run(self, work: Callable[..., _Result], *args: Any) -> _Result:
        """In a hook's place: run `work`, on a thread if it may take long, and send what it made."""
        copy, out = self._machine.copy, self._machine.out
        # The first updates may have to load or compile the driver's kernels.
        is_light = copy and copy.shared.layout.nbytes <= MAX_INLINE_BYTES and self.observation.count
        try:
            return work(*args) if is_light else await self.context.offload(work, *args)
        finally:
            outgoing = out[:]
            out.clear()
            for recipients, message in outgoing:
                self.context.send(recipients or self.master_id or (), message)

    def set_timer(self, when: float | None) -> None:
        if when != self._timer:
            self._timer = when
            self.context.call_at(when)

    def tell_subscribers(self) -> None:
        """Outside a worker's calls there is no caller to take a subscriber's exception."""
        try:
            self.observation.notify()
        except Exception:
            logger.exception("a subscriber failed")
