"""Keeping count of a request, on the shard that took it."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from voidps.node.plugin.driver import TrainingDriver
from voidps.wire import Frame, TrainingMessage


@dataclass(eq=False)
class Request:
    """What a client is waiting for: one task, or the tasks of a frame one after another."""

    client: str
    message: TrainingMessage | Frame
    is_split: bool
    waiting: deque[TrainingMessage | Frame] = field(init=False)
    replies: list[Any] = field(default_factory=list)

    def __post_init__(self) -> None:
        whole = self.message
        self.waiting = deque([whole])
        if self.is_split and isinstance(whole, Frame):
            # The client has left as many task ids free after the frame's own.
            self.waiting = deque(
                replace(member, originator_id=whole.originator_id, task_id=whole.task_id + number)
                for number, member in enumerate(whole.messages, 1)
            )

    @property
    def answer(self) -> Any:
        return self.replies if self.is_split else self.replies[0]


@dataclass(eq=False)
class Completion:
    """One task. It is complete when the `expected` shards have replied."""

    message: Any
    request: Request
    driver: TrainingDriver
    expected: set[int]
    replies: dict[int, Any] = field(default_factory=dict)
    hooks: list[Callable[[Any], object]] = field(default_factory=list)
    early_pieces: dict[int, Any] = field(default_factory=dict)
    """Those that came before this shard's own, which says how to combine them."""
    stalled: set[int] = field(default_factory=set)
    """These have until `deadline`. A shard whose hook is still running is only slow."""
    deadline: float = 0.0

    @property
    def trains(self) -> bool:
        members = self.message.messages if isinstance(self.message, Frame) else [self.message]
        return not all(member.is_query for member in members)
