"""A relay's shell: it gives the node's events to a `Relay`."""

from collections.abc import Callable
from typing import Any

from voidps.node import DriverContext, NodeRole, Peer
from voidps.replica.feeding.feeds import Feeds
from voidps.replica.log.algorithm import Algorithm
from voidps.replica.log.copy import Copy
from voidps.replica.log.relaying import FeedWanted
from voidps.replica.reader.reader import Reader
from voidps.replica.reader.role import ReadingRole
from voidps.replica.relay.relay import FROM_READERS, Relay
from voidps.replica.role import RoleSetup
from voidps.wire import VoidMessage


class LogRelay(ReadingRole):
    def __init__(self, context: DriverContext, algorithm: Algorithm, setup: RoleSetup) -> None:
        budget = context.configuration.buffer_bytes
        super().__init__(context, Reader(budget, setup.observation, None), setup)
        self._relay = Relay(algorithm, self.reader, self._new_feeds)

    def link_lost(self) -> None:
        self._relay.link_lost()

    async def peer_changed(self, peer: Peer, *, is_linked: bool) -> None:
        await super().peer_changed(peer, is_linked=is_linked)
        if peer.role is not NodeRole.MASTER and not is_linked:
            await self._handle(self._relay.reader_left, peer.id, self.context.now())

    async def on_message(self, peer: Peer, message: VoidMessage) -> None:
        if peer.role is NodeRole.MASTER:
            await super().on_message(peer, message)
        else:
            await self._handle(self._relay.from_reader, peer.id, message, self.context.now())

    async def receive(self, message: VoidMessage) -> None:
        if isinstance(message, FeedWanted):
            if all(peer.id != message.reader for peer in self.context.peers):
                return  # it has gone, and the master will hear of that
            self.context.claim(message.reader, FROM_READERS)
        await self._handle(self._relay.from_master, message)

    async def on_timer(self) -> None:
        self.set_timer(None)
        await self._handle(lambda: None)

    async def _handle(self, event: Callable[..., None], *args: Any) -> None:
        now = self.context.now()

        def work() -> None:
            try:
                event(*args)
            finally:
                self._relay.advance(now)

        try:
            await self.run(work)
        finally:
            self.set_timer(self._relay.deadline)
        self.tell_subscribers()

    def _new_feeds(self, copy: Copy) -> Feeds:
        config, queued = self.context.configuration, self.context.queued_bytes
        return Feeds(copy, (), config.buffer_bytes, config.failure_timeout, queued, self.reader.out)
