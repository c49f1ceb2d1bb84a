"""The base classes of everything that nodes say to each other."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar


@dataclass(frozen=True)
class VoidMessage:
    """A frozen dataclass, named on the wire by its class's name.

    Arrays are sent without a copy: leave them unchanged until the message has been answered.
    The node fills in both ids of a request; other messages leave them empty.
    """

    originator_id: str = field(default="", kw_only=True)
    task_id: int = field(default=0, kw_only=True)


@dataclass(frozen=True)
class TrainingMessage(VoidMessage):
    """A request for the driver whose `target_message_class` it is."""

    is_query: ClassVar[bool] = False
    """Set it on a request that trains nothing, so that it does not count among the `updates`."""


@dataclass(frozen=True)
class Frame(VoidMessage):
    """Requests that travel together and complete once, when all of them have."""

    messages: Sequence[TrainingMessage]
