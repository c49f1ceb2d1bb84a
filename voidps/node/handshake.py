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
from voidps.node.driver import TrainingDriver
from voidps.node.protocol import ControlHello, Fault, Hello, Refusal, Welcome
from voidps.node.runtime import Runtime
from voidps.transport import Link, Transport
from voidps.wire import MessageCodec, VoidMessage

logger = logging.getLogger("voidps")

_SECONDS_BEFORE_A_LOG_LINE = 3.0


def may_go_public(config: VoidConfiguration) -> bool:
    return config.insecure or config.secret() is not None


async def listen(runtime: Runtime, address: Address) -> Address:
    """Bind, unless that would open an unprotected node to the network. Gives the real port."""
    config = runtime.config
    is_protected = may_go_public(config)
    is_loopback = await runtime.background.offload(address.is_loopback)
    if not is_loopback and not is_protected:
        raise config.error_at(
            "bind" if config.bind else "master",
            cause=f"listening on {address} lets anyone who can reach it join the job: set "
            "`secret_file` (see `voidps keygen`) or VOIDPS_SECRET, or else `insecure: true`",
        )
    bound = address
    if is_loopback and is_protected and config.bind is None and _is_host_name(address.host):
        # Debian resolves a machine's own name to 127.0.1.1, which no other machine could reach.
        bound = Address("0.0.0.0", address.port)
    return Address(address.host, Address.parse(await runtime.transport.listen(str(bound))).port)


def _is_host_name(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return host != "localhost"
    return False


async def serve(
    runtime: Runtime, admit: Callable[[Link, Hello | ControlHello], Awaitable[None]]
) -> None:
    """Give each link that is dialled to `admit`, which raises to turn it away."""

    async def greet(link: Link) -> None:
        try:
            # A worker's loop may be busy in the user's code, so it gets as long as it would wait.
            async with asyncio.timeout(runtime.config.connect_timeout):
                hello = runtime.codec.decode(await link.receive())
            if not isinstance(hello, Hello | ControlHello):
                raise ProtocolError(f"a link starts with Hello, not {type(hello).__name__}")
            await admit(link, hello)
        except (PeerLostError, TimeoutError):
            link.abort("no handshake")
        except VoidError as error:
            runtime.board.refuse(f"a node at {link.address}", error)
            if isinstance(error, ProtocolError):
                error = HandshakeError(f"the two nodes differ in version or drivers: {error}")
            link.send(runtime.codec.encode(Refusal(Fault.of(error))))
            await link.close()

    while True:
        runtime.background.spawn(greet(await runtime.transport.accept()))


async def dial(transport: Transport, whom: str, address: str, timeout: float) -> Link:
    """Connect, with a log line if that takes a while."""
    reminder = asyncio.get_running_loop().call_later(
        min(_SECONDS_BEFORE_A_LOG_LINE, timeout / 2),
        logger.warning,
        "waiting up to %g s for %s at %s",
        timeout,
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
        if isinstance(answer, Refusal):
            error = answer.fault.error()
            raise type(error)(f"{whom} at {link.address} refused this node: {error}")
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


def check_same_job(hello: Hello, runtime: Runtime) -> None:
    if hello.run and hello.run != runtime.run:
        raise HandshakeError(
            f"it belongs to run {hello.run}, and this is run {runtime.run}. "
            "A master continues a run only if it is started with --resume"
        )
    ours = describe_drivers(runtime.provider.drivers)
    for name, options in hello.drivers.items():
        if name not in ours:
            raise HandshakeError(f"it runs the driver {name}, and the job runs {sorted(ours)}")
        for key in sorted(options.keys() | ours[name].keys()):
            if options.get(key) != ours[name].get(key):
                raise HandshakeError(
                    f"{name}'s option {key!r} is {options.get(key)!r} there "
                    f"and {ours[name].get(key)!r} in the job"
                )
    if hello.shards != (shards := runtime.config.shards):
        raise HandshakeError(f"`shards` is {hello.shards} there and {shards} in the job")
