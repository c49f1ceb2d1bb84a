"""The shell round a `Reader`: an observer folds each entry as soon as it comes."""

from abc import ABC, abstractmethod

from voidps.errors import ProtocolError
from voidps.node import DriverContext, NodeRole, Peer
from voidps.replica.log.algorithm import Algorithm
from voidps.replica.log.protocol import Greeting
from voidps.replica.reader.reader import CopyOwner, Reader
from voidps.replica.role import LogRole, RoleSetup
from voidps.wire import VoidMessage


class ReadingRole(LogRole, ABC):
    """A node that has a link to the master, and takes the log from nobody else."""

    def __init__(self, context: DriverContext, reader: Reader, setup: RoleSetup) -> None:
        super().__init__(context, reader, setup)
        self.reader = reader

    @abstractmethod
    async def receive(self, message: VoidMessage) -> None: ...

    def link_lost(self) -> None:
        self.reader.link_lost()

    def greeting(self) -> Greeting:
        return self.reader.greeting()

    async def peer_changed(self, peer: Peer, *, is_linked: bool) -> None:
        if peer.role is NodeRole.MASTER:
            self.master_id = peer.id if is_linked else None
            if not is_linked:
                self.link_lost()

    async def on_message(self, peer: Peer, message: VoidMessage) -> None:
        if peer.id != self.master_id:
            raise ProtocolError(f"only the master may send {type(message).__name__}")
        await self.receive(message)


class LogObserver(ReadingRole):
    def __init__(self, context: DriverContext, algorithm: Algorithm, setup: RoleSetup) -> None:
        budget = context.configuration.buffer_bytes
        super().__init__(context, Reader(budget, setup.observation, setup.observed_layout), setup)
        self._owner = CopyOwner(algorithm)

    async def receive(self, message: VoidMessage) -> None:
        await self.run(self.reader.receive, message)
        await self.on_timer()

    async def on_timer(self) -> None:
        await self.run(self.reader.absorb, self._owner)
        self.tell_subscribers()
