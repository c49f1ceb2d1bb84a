"""The master's view of its shards: gathering them, and choosing the checkpoint to go on from."""

import logging

from voidps.config import Address
from voidps.errors import HandshakeError, JobFinishedError, PeerLostError
from voidps.node.peers import NodeRole, Peer
from voidps.node.plugin.context import NodeCore
from voidps.node.protocol import Goodbye, Hello, Inventory, Roster, Serving

logger = logging.getLogger("voidps")


class ShardRoster:
    """Once all shards are there, losing one fails the job: its slice exists nowhere else."""

    def __init__(self, core: NodeCore) -> None:
        self.lost: int | None = None
        self.went_on = False
        """Whether the shards outlived the last master, and so need no checkpoint."""
        self._config, self._membership = core.config, core.membership
        self._life, self._router = core.life, core.router
        self.peers: dict[int, Peer] = {}
        self._inventories: dict[int, Inventory] = {}
        self._serving: set[Peer] = set()
        self._is_complete = False
        self._router.route(Inventory, self._on_inventory, [NodeRole.SHARD])
        self._router.route(Serving, lambda peer, _: self._serving.add(peer), [NodeRole.SHARD])
        self._router.on_lost.append(self._on_lost)

    def addresses(self) -> tuple[str, ...]:
        return tuple(self.peers[index].address for index in sorted(self.peers))

    def admit(self, hello: Hello, seen_as: str) -> Peer:
        if self.lost is not None and any(peer.id == hello.node for peer in self.peers.values()):
            # It is the job's own, so it must not be told that it is misconfigured.
            raise JobFinishedError(f"the job has failed: {self._life.failure}")
        count = self._config.shards
        free = [index for index in range(count) if index not in self.peers]
        index = next(iter(free), None) if hello.rank is None else hello.rank
        if index is None or index not in free:
            which = "every place" if index is None else f"place {index}"
            raise HandshakeError(f"the job has {count} shards, and {which} is taken or beyond them")
        address = Address.parse(hello.address)
        if address.host in ("0.0.0.0", "::"):
            address = Address(seen_as.strip("[]"), address.port)
        self.peers[index] = Peer(hello.node, NodeRole.SHARD, index, str(address))
        return self.peers[index]

    async def gather(self, own_checkpoints: list[int]) -> int | None:
        """Wait for every shard. Gives the newest checkpoint that all who need one can load."""
        config = self._config
        if not await self._life.wait(lambda: not self._absent(), config.connect_timeout):
            absent = ", ".join(f"shard {index}" for index in self._absent())
            raise PeerLostError(
                f"{absent} did not join within {config.connect_timeout:g} s: "
                "start each with `voidps node JOB --role shard`"
            )
        self._is_complete = True
        inventories = {index: self._inventories[index] for index in self.peers}
        fresh = [index for index, inventory in inventories.items() if not inventory.is_serving]
        if fresh and len(fresh) < len(inventories):
            self.lost = fresh[0]
            raise PeerLostError(
                f"shard {fresh[0]} was restarted, but others were not: start all with --resume"
            )
        usable = set(own_checkpoints).intersection(*(inventories[i].checkpoints for i in fresh))
        number = max(usable, default=None)
        self.went_on = bool(inventories) and not fresh
        if number is not None and number != max(own_checkpoints):
            logger.warning("a shard cannot load the last checkpoint; going back to %d", number)
        return number

    async def start(self, checkpoint: int | None) -> None:
        shard_ids = [self.peers[index].id for index in sorted(self.peers)]
        self._router.send(shard_ids, Roster(self.addresses(), checkpoint))
        await self._life.wait(lambda: self._serving.issuperset(self.peers.values()))

    def on_goodbye(self, peer: Peer, goodbye: Goodbye) -> None:
        if goodbye.fault is None:
            self._on_lost(peer, PeerLostError(f"{peer} has left the job"))
        elif self._membership.outcome is None:
            error = goodbye.fault.error()
            if isinstance(error, PeerLostError) and self._life.failure is None:
                self.lost = peer.rank
            self._life.fail(type(error)(f"{peer} failed: {error}"))

    def _absent(self) -> list[int]:
        return [index for index in range(self._config.shards) if index not in self._inventories]

    def _on_inventory(self, peer: Peer, inventory: Inventory) -> None:
        self._inventories[peer.rank or 0] = inventory

    def _on_lost(self, peer: Peer, error: PeerLostError) -> None:
        if peer not in self.peers.values():
            return
        if not self._is_complete:
            del self.peers[peer.rank or 0]
            self._inventories.pop(peer.rank or 0, None)
        elif self._membership.outcome is None and self._life.failure is None:
            self.lost = peer.rank
            self._life.fail(error)
