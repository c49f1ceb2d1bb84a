"""Listening, dialling, and the first two messages of a link."""

import asyncio
import ipaddress
import json
import logging
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from voidps.config import Address, VoidConfiguration
from voidps.errors import HandshakeError, PeerLostError, ProtocolError, VoidError
from voidps.node.peers import Peer
from voidps.node.plugin.context import NodeCore
from voidps.node.plugin.driver import TrainingDriver
from voidps.node.plugin.provider import TrainerProvider
from voidps.node.protocol import Admitted, ControlHello, Fault, Hello, JoinRefused, Welcome
from voidps.node.tunnel import Tunnel
from voidps.transport import Link, LinkSettings, Transport
from voidps.wire import MessageCodec, VoidMessage

logger = logging.getLogger("voidps")

_SECONDS_BEFORE_A_LOG_LINE = 3.0
_Admit = Callable[[Link, Hello | ControlHello], Awaitable[None]]
_Verdict = Callable[[Hello], bool]


class NotYetWelcomeError(HandshakeError):
    """A refusal after which the node is to dial again."""


def may_go_public(config: VoidConfiguration) -> bool:
    return config.insecure or config.secret() is not None


def link_settings(config: VoidConfiguration) -> LinkSettings:
    return LinkSettings(config.failure_timeout, config.buffer_bytes, config.secret())


class Greeter:
    """The listening side, of the master, a shard or a relay."""

    def __init__(self, core: NodeCore, provider: TrainerProvider) -> None:
        self._config, self._transport, self._identity = core.config, core.transport, core.identity
        self._background, self._router, self._provider = core.life.background, core.router, provider

    async def listen(self, address: Address, key: str = "") -> Address:
        """Bind, unless that would open an unprotected node to the network. Gives the real port.

        `key` names the address in the job file, if neither `bind` nor `master` does.
        """
        config = self._config
        key = key or ("bind" if config.bind else "master")
        is_protected = may_go_public(config)
        is_loopback = await self._background.offload(address.is_loopback)
        if not is_loopback and not is_protected:
            raise config.error_at(
                key,
                cause=f"listening on {address} lets anyone who can reach it join the job: set "
                "`secret_file` (see `voidps keygen`) or VOIDPS_SECRET, or else `insecure: true`",
            )
        bound = address
        if is_loopback and is_protected and key != "bind" and _is_host_name(address.host):
            # Debian resolves a machine's own name to 127.0.1.1, which no other machine could reach.
            bound = Address("0.0.0.0", address.port)
        return Address(address.host, Address.parse(await self._transport.listen(str(bound))).port)

    async def serve(self, admit: _Admit, is_to_wait: _Verdict = lambda _: False) -> None:
        """Give each link that is dialled to `admit`, which raises to turn it away."""
        while True:
            self.greet(await self._transport.accept(), admit, is_to_wait)

    def greet(self, link: Link, admit: _Admit, is_to_wait: _Verdict) -> None:
        self._background.spawn(self._greet(link, admit, is_to_wait))

    async def check(self, hello: Hello) -> None:
        """Raise unless it is another node of this job. End its earlier link, if it has one."""
        identity = self._identity
        if hello.node == identity.me.id:
            raise HandshakeError("it has this node's own id")
        # A relay is let in before an adopted run is known, as the workers come through it.
        if hello.run and identity.run and hello.run != identity.run:
            raise HandshakeError(
                f"it belongs to run {hello.run}, and this is run {identity.run}. "
                "A master continues a run only if it is started with --resume, "
                "or with --adopt if the run's files are lost"
            )
        self.check_job(hello)
        await self._router.links.detach(hello.node, "it dialled again")

    def check_job(self, hello: Hello) -> None:
        _check_drivers(hello.drivers, describe_drivers(self._provider.drivers))
        if hello.shards != (shards := self._identity.shards):
            raise HandshakeError(f"`shards` is {hello.shards} there and {shards} in the job")

    async def welcome(self, peer: Peer, link: Link, shards: tuple[str, ...] = ()) -> None:
        identity = self._identity
        welcome = Welcome(identity.me.id, identity.run, peer.rank, shards, identity.generation)
        link.trust()
        if isinstance(link, Tunnel):
            link.tell_relay(Admitted(link.number, peer.id, peer.role, welcome))
        else:
            link.send(self._router.links.codec.encode(welcome))
        await self._router.attach(peer, link)

    async def _greet(self, link: Link, admit: _Admit, is_to_wait: _Verdict) -> None:
        links, hello = self._router.links, None
        try:
            # A worker's loop may be busy in the user's code, so it gets as long as it would wait.
            async with asyncio.timeout(self._config.connect_timeout):
                hello = links.codec.decode(await link.receive())
            if not isinstance(hello, Hello | ControlHello):
                raise ProtocolError(f"a link starts with Hello, not {type(hello).__name__}")
            await admit(link, hello)
        except (PeerLostError, TimeoutError):
            link.abort("no handshake")
        except VoidError as error:
            links.refuse(f"a node at {link.address}", error)
            if isinstance(error, ProtocolError):
                error = HandshakeError(f"the two nodes differ in version or drivers: {error}")
            is_final = not (isinstance(hello, Hello) and is_to_wait(hello))
            link.send(links.codec.encode(JoinRefused(Fault.of(error), is_final)))
            await link.close()


def _is_host_name(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return host != "localhost"
    return False


async def dial(
    transport: Transport,
    whom: str,
    address: str,
    timeout: float,
    *,
    in_all: float | None = None,
    is_quiet: bool = False,
) -> Link:
    """Connect, with a log line if that takes a while. `in_all` counts later attempts too."""
    reminder = asyncio.get_running_loop().call_later(
        min(_SECONDS_BEFORE_A_LOG_LINE, timeout / 2),
        logger.debug if is_quiet else logger.warning,
        "waiting up to %g s for %s at %s",
        in_all or timeout,
        whom,
        address,
    )
    try:
        return await transport.connect(address, timeout)
    except PeerLostError as error:
        raise PeerLostError(f"could not reach {whom} at {address}: {error}") from None
    finally:
        reminder.cancel()


async def shake_hands(link: Link, codec: MessageCodec, hello: VoidMessage, whom: str) -> Welcome:
    try:
        link.send(codec.encode(hello))
        answer = codec.decode(await link.receive())
        if isinstance(answer, Welcome):
            return answer
        if isinstance(answer, JoinRefused):
            error = answer.fault.error()
            kind = type(error) if answer.is_final else NotYetWelcomeError
            raise kind(f"{whom} at {link.address} refused this node: {error}")
        raise ProtocolError(f"its answer was a {type(answer).__name__}")
    except BaseException as error:
        link.abort("the handshake failed")
        if isinstance(error, ProtocolError):
            raise HandshakeError(f"{link.address} is no voidps of this version: {error}") from None
        raise


def describe_drivers(drivers: list[TrainingDriver]) -> dict[str, dict[str, Any]]:
    """The options on which nodes have to agree. Paths differ from one machine to the next."""

    def plain(value: Any) -> Any:
        return None if isinstance(value, Path) else str(value)

    described = {}
    for driver in drivers:
        options = driver.options.model_dump() if hasattr(driver, "options") else {}
        described[type(driver).__name__] = json.loads(json.dumps(options, default=plain))
    return described


def _check_drivers(theirs: dict[str, dict[str, Any]], ours: dict[str, dict[str, Any]]) -> None:
    for name, options in theirs.items():
        if name not in ours:
            others = ", ".join(sorted(ours.keys() - theirs.keys())) or "no other"
            raise HandshakeError(
                f"it runs the driver {name}, and the job runs {others}. Every node needs the same "
                "`drivers` in its job file, or the same `driver=`"
            )
        for key in sorted(options.keys() | ours[name].keys()):
            if options.get(key) != ours[name].get(key):
                raise HandshakeError(
                    f"{name}'s option {key!r} is {options.get(key)!r} there "
                    f"and {ours[name].get(key)!r} in the job"
                )
