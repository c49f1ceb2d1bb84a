"""How a job is doing, and how it ended. Code decides from these types; users get their dicts."""

import enum
import math
from numbers import Integral, Real
from typing import Any, Literal, Self

from pydantic import BaseModel

from voidps.node.job import Outcome


class NodeState(enum.StrEnum):
    TRAINING = "training"
    FINISHED = "finished"
    LEFT = "left"
    LOST = "lost"
    FAILED = "failed"
    SERVING = "serving"  # this and the next are a shard's or a relay's
    GONE = "gone"


class NodeStatus(BaseModel, extra="allow", defer_build=True):
    """One node's figures. The extra fields are its drivers' `statistics()`, for display only."""

    rank: int | None = None
    role: str = ""
    steps: int = 0
    updates: int = 0
    bytes_sent: int = 0
    bytes_received: int = 0
    compression: float | None = None
    refused: int = 0
    figures: dict[str, Any] = {}
    # The master adds the rest.
    address: str = ""
    relay: int | None = None
    """The number of the relay that it is linked to, if not to the master."""
    state: NodeState | None = None
    steps_per_second: float | None = None
    lag: int | None = None
    updates_held_back: int | None = None
    last_contact: float | None = None

    def with_extras(self, statistics: dict[str, Any]) -> Self:
        """Of the fields, a driver may set only those on which nothing depends."""
        extras = {key: statistics[key] for key in statistics if key not in NodeStatus.model_fields}
        for key, kind in (("compression", Real), ("lag", Integral)):
            if isinstance(statistics.get(key), kind):
                extras[key] = statistics[key]
        return self.model_copy(update=extras)


class JobStatus(BaseModel, defer_build=True):
    state: Outcome | Literal["waiting", "training"]
    run: str = ""
    updates: int = 0
    identical: bool | None = None
    model_bytes: int | None = None
    checkpoints_failed: int = 0
    held_back: list[int] = []
    """The ranks whose updates the guard has held back, now or earlier."""
    waiting_for_room: str | None = None
    """What the disk does not take, and why, for as long as that lasts."""
    master: NodeStatus
    shards: list[NodeStatus] = []
    relays: list[NodeStatus] = []
    workers: list[NodeStatus] = []

    @property
    def is_over(self) -> bool:
        return isinstance(self.state, Outcome)


class Summary(BaseModel, defer_build=True):
    outcome: Outcome
    reason: str | None = None
    status: JobStatus | None = None
    """The last one, if the master lived to take it."""
    lost_shard: int | None = None

    def as_dict(self) -> dict[str, Any]:
        """What summary.json holds."""
        unknown: dict[str, Any] = {"updates": None, "identical": None, "workers": []}
        status = as_json_data(self.status) if self.status else unknown
        status.pop("state", None)
        status.pop("waiting_for_room", None)
        lost = {} if self.lost_shard is None else {"lost_shard": self.lost_shard}
        return {"outcome": self.outcome.value, "reason": self.reason} | status | lost


def as_json_data(value: Any) -> Any:
    """`value` as strict JSON allows it. A loss of NaN is worth seeing, so it becomes text."""
    if value is None or type(value) in (int, str, bool):  # most are, and the tests below are slow
        return value
    if isinstance(value, BaseModel):
        value = value.model_dump(exclude_unset=True)
    if isinstance(value, dict):
        return {str(key): as_json_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json_data(item) for item in value]
    if isinstance(value, Real) and not isinstance(value, int | float):  # NumPy's numbers
        value = int(value) if isinstance(value, Integral) else float(value)
    if isinstance(value, enum.StrEnum) or (isinstance(value, float) and not math.isfinite(value)):
        return str(value)
    return value if isinstance(value, str | int | float) else str(value)
