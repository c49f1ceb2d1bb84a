"""Which address a node dials: its relay, then those above that, and last the master."""

import contextlib
import logging
from collections.abc import Iterator

from voidps.errors import PeerLostError, VoidError
from voidps.node.concurrency import now
from voidps.node.plugin.context import NodeCore
from voidps.node.protocol import Knock, Welcome
from voidps.node.roles import handshake
from voidps.transport import Link

logger = logging.getLogger("voidps")

SECONDS_BETWEEN_ATTEMPTS = 0.1
_FIRST_PATIENCE_SECONDS = 1.0


class WayUp:
    def __init__(self, core: NodeCore, relay: str | None) -> None:
        self.relays: tuple[str, ...] = () if relay in (None, core.config.master) else (str(relay),)
        """Nearest first."""
        self._core = core
        self._ancestors: tuple[str, ...] = ()
        self._rings: set[str] = set()

    @property
    def lineage(self) -> tuple[str, ...]:
        """The ids of this node and of the relays that it is meant to be behind, linked or not.

        Addresses would not do, as a relay has many, and one on loopback means many relays.
        """
        return tuple(dict.fromkeys((self._core.identity.me.id, *self._ancestors)))

    def learn(self, address: str, welcome: Welcome) -> None:
        """The relay at `address` has named those above it."""
        if address in self.relays:
            known = (*self.relays[: self.relays.index(address) + 1], *welcome.fallbacks)
            self.relays = tuple(dict.fromkeys(known))
            self._learn_ancestors(address, welcome.lineage)

    def whom(self, address: str) -> str:
        return "the relay" if address in self.relays else "the master"

    def nearer_than(self, address: str) -> tuple[str, ...]:
        return self.relays[: self.relays.index(address)] if address in self.relays else self.relays

    async def is_back(self, relay: str) -> bool:
        """Whether it answers, has its link up, and is not meant to be behind this node."""
        if (answer := await self._knock(relay)) is None:
            return False
        self._learn_ancestors(relay, answer.lineage)
        is_ring = self._core.identity.me.id in answer.lineage
        if is_ring and relay not in self._rings:
            self._rings.add(relay)
            logger.warning(
                "the relay at %s is this one, or behind it, so this one does without it. "
                "Check each relay's `parent`: they have to lead to the master",
                relay,
            )
        return not is_ring

    def _learn_ancestors(self, relay: str, lineage: tuple[str, ...]) -> None:
        if relay == self.relays[0]:
            self._ancestors = lineage

    async def _knock(self, relay: str) -> Knock | None:
        """The answer may take `failure_timeout`."""
        core, codec = self._core, self._core.router.links.codec
        with contextlib.suppress(VoidError):
            link = await core.transport.connect(relay, core.config.failure_timeout)
            try:
                link.send(codec.encode(Knock()))
                answer = codec.decode(await link.receive())
                return answer if isinstance(answer, Knock) else None
            finally:
                link.abort("it only knocked")
        return None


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
            in_all = left if address == self._core.config.master else timeout
            try:
                return address, await handshake.dial(
                    self._core.transport, whom, address, timeout, in_all=in_all, is_quiet=is_quiet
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
