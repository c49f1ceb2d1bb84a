"""The relays of a job on the log, and counts of what happens only behind them."""

import contextlib
from dataclasses import dataclass
from unittest import mock

from tests.simulation.machines import current_host, now
from tests.simulation.relay_books import RelayBookkeeper
from tests.simulation.scenario import MASTER, Relay
from tests.simulation.world import Life
from voidps import NodeRole, VoidParameterServer
from voidps.node import DriverContext
from voidps.replica.feeding.feeds import Feeds
from voidps.streaming.algorithm import Streaming

_FIRST_PORT = 7100
_NO_BUILT_IN_DRIVER = {"plugin:Driver": {}}


@dataclass(eq=False)
class RelayLife(Life):
    relay: Relay | None = None
    node: VoidParameterServer | None = None

    @property
    def has_heard_the_end(self):
        return self.node is not None and self.node._role.ending is not None


def address_of(host):
    """A relay's. The master's is in every job file."""
    return None if host == MASTER else f"127.0.0.1:{_FIRST_PORT + int(host.split('-')[1])}"


async def serve_as_relay(world, life):
    relay = life.relay
    changes = {"relay": address_of(relay.host), "parent": address_of(relay.parent)}
    changes |= {} if relay.follows_the_log else {"drivers": _NO_BUILT_IN_DRIVER}
    settings = world.node_settings(relay.host, relay.number, **changes)
    async with VoidParameterServer(role=NodeRole.RELAY, **settings) as life.node:
        await life.node.finish()
    world.events["relay: saw the job out"] += 1


@contextlib.contextmanager
def watching_relays(world):
    def keep_books(driver, combiner):
        RelayBookkeeper(world.books, world.events, driver, combiner)

    def on_hang_up(context, _, relay, *__):
        if peer := next((peer for peer in context.peers if peer.id == relay), None):
            port = peer.address.rpartition(":")[2]
            world.hang_ups.append((now(), f"relay-{int(port) - _FIRST_PORT}"))
            world.events["relay: hung up on"] += 1

    def count(event):
        return lambda *_: world.events.update({event: current_host().startswith("relay")})

    watches = (
        (Streaming, "combiner", keep_books),
        (DriverContext, "hang_up", on_hang_up),
        (Feeds, "take_snapshot", count("relay: served a snapshot")),
        (Feeds, "start_over", count("relay: took a snapshot anew")),
        (Feeds, "append", lambda feeds, *_: world.note_size("log", feeds.log.nbytes)),
    )
    with contextlib.ExitStack() as patches:
        for watch in watches if world.scenario.relays else ():
            patches.enter_context(_watching(*watch))
        yield


def _watching(owner, name, note):
    """After each call of a method, `note` is given its object, its result and its arguments."""
    method = getattr(owner, name)

    def watched(self, *arguments):
        note(self, result := method(self, *arguments), *arguments)
        return result

    return mock.patch.object(owner, name, watched)
