"""Which address a node dials: its relay, then those above that, and last the master."""

import contextlib
from collections.abc import Iterator

from voidps.errors import PeerLostError, VoidError
from voidps.node.concurrency import now
from voidps.node.plugin.context import NodeCore
from voidps.node.protocol import Knock
from voidps.node.roles import handshake
from voidps.transport import Link

SECONDS_BETWEEN_ATTEMPTS = 0.1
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


class Attempts:
    """One search for a link up. It ends at `deadline`, but not before the master has been tried."""

    def __init__(self, core: NodeCore, way_up: WayUp, timeout: float) -> None:
        self.deadline = now() + timeout
        self._core, self._way_up = core, way_up
        self._turns = self._addresses(is_first=not core.identity.run)
        self._failures: dict[str, str] = {}
        """Why each address last failed."""

    async def dial(self) -> tuple[str, Link]:
        """The next address that answers, and the link to it."""
        while True:
            address, patience = next(self._turns)
            left = round(max(self.deadline - now(), SECONDS_BETWEEN_ATTEMPTS), 1)
            whom, timeout = self._way_up.whom(address), min(left, patience or left)
            is_quiet = patience is not None and address in self._failures
            try:
                return address, await handshake.dial(
                    self._core.transport, whom, address, timeout, is_quiet=is_quiet
                )
            except PeerLostError as error:
                if patience is None:
                    raise
                self.failed(address, str(error))

    def failed(self, address: str, cause: str) -> None:
        """Raises if it is time to give up."""
        self._failures[address] = cause
        if now() >= self.deadline and self._core.config.master in self._failures:
            raise PeerLostError("; ".join(self._failures.values())) from None

    def _addresses(self, *, is_first: bool) -> Iterator[tuple[str, float | None]]:
        """Without end, each with the seconds to spend on it if there is another.

        At the start, a relay may still be coming up. Later, one that does not answer is most likely
        dead, but the time grows in case its link is only slow.
        """
        config, relays = self._core.config, self._way_up.relays
        patience = config.failure_timeout if is_first else _FIRST_PATIENCE_SECONDS
        while True:
            patience = min(patience, config.failure_timeout)
            for address in (*relays, config.master):
                yield address, patience if relays else None
            patience *= 2
