"""Who a node is."""

import enum
from dataclasses import dataclass


class NodeRole(enum.Enum):
    MASTER = "master"
    SHARD = "shard"
    WORKER = "worker"
    RELAY = "relay"


@dataclass(frozen=True)
class Peer:
    """Another node. Its `id` is random for each process; its address is only for messages."""

    id: str
    role: NodeRole
    rank: int | None = None
    """A worker's rank, or a shard's or relay's number. A worker without one is an observer."""
    address: str = ""
    via: "Peer | None" = None
    """The relay at the worker's end of the link to this peer, if any."""

    @property
    def trains(self) -> bool:
        return self.role is NodeRole.WORKER and self.rank is not None

    def __str__(self) -> str:
        if self.role is NodeRole.MASTER:
            name = "the master, through the relay" if self.via else "the master"
        else:
            name = "an observer" if self.rank is None else f"{self.role.value} {self.rank}"
        return f"{name} at {self.address}" if self.address else name


@dataclass
class Identity:
    """This node's place in its run. The master settles it when it starts or welcomes the node."""

    me: Peer
    shards: int
    run: str = ""
    generation: int = 0
    was_checkpointed: bool = False

    @property
    def shard_count(self) -> int:
        return max(self.shards, 1)

    @property
    def shard_index(self) -> int | None:
        if self.me.role is NodeRole.MASTER:
            return None if self.shards else 0
        return self.me.rank if self.me.role is NodeRole.SHARD else None
