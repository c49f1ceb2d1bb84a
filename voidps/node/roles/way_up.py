"""Which address a node dials: its relay, then those above that, and last the master."""

import contextlib
from collections.abc import Iterator

from voidps.errors import VoidError
from voidps.node.plugin.context import NodeCore
from voidps.node.protocol import Knock

_FIRST_PATIENCE_SECONDS = 1.0


class WayUp:
    def __init__(self, core: NodeCore, relay: str | None) -> None:
        self.relays: tuple[str, ...] = () if relay in (None, core.config.master) else (str(relay),)
        """Nearest first."""
        self._core = core

    def learn(self, address: str, fallbacks: tuple[str, ...]) -> None:
        """The relay at `address` has named those above it."""
        if address in self.relays:
            known = (*self.relays[: self.relays.index(address) + 1], *fallbacks)
            self.relays = tuple(dict.fromkeys(known))

    def whom(self, address: str) -> str:
        return "the relay" if address in self.relays else "the master"

    def attempts(self, is_first: bool) -> Iterator[tuple[str, float | None]]:
        """Addresses without end, each with the seconds to spend on it if there is another.

        At the start, a relay may still be coming up. Later, one that does not answer is most likely
        dead, but the time grows in case its link is only slow.
        """
        config = self._core.config
        patience = config.failure_timeout if is_first else _FIRST_PATIENCE_SECONDS
        while True:
            patience = min(patience, config.failure_timeout)
            for address in (*self.relays, config.master):
                yield address, patience if self.relays else None
            patience *= 2

    def nearer_than(self, address: str) -> tuple[str, ...]:
        return self.relays[: self.relays.index(address)] if address in self.relays else self.relays

    async def is_back(self, relay: str) -> bool:
        """Whether it answers, and has its link up. The answer may take `failure_timeout`."""
        core, codec = self._core, self._core.router.links.codec
        with contextlib.suppress(VoidError):
            link = await core.transport.connect(relay, core.config.failure_timeout)
            try:
                link.send(codec.encode(Knock()))
                return isinstance(codec.decode(await link.receive()), Knock)
            finally:
                link.abort("it only knocked")
        return False
