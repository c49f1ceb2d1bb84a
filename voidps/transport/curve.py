"""From a job's secret to CURVE keys, and how a dialler learns that the secrets differ."""

import asyncio
import hashlib
import hmac
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

import zmq
from zmq.utils import z85

from voidps.errors import HandshakeError

_SALT = b"voidps curve 1"
_ZAP_DOMAIN = b"voidps"
_GREETING_START = b"\xff" + bytes(7) + b"\x01\x7f\x03"  # ZMTP's signature and major version
_GREETING_BYTES = 64
_MECHANISM = slice(12, 32)


@dataclass(frozen=True)
class Keys:
    """One pair for listeners and one for diallers. Even the public halves need the secret."""

    listener_secret: bytes = field(repr=False)
    dialler_secret: bytes = field(repr=False)

    @classmethod
    def derive(cls, secret: str) -> Self:
        """Takes tens of milliseconds on purpose, since a secret may be a mere password."""
        password = secret.encode(errors="surrogateescape")
        seed = hashlib.scrypt(password, salt=_SALT, n=1 << 14, r=8, p=1, dklen=64)
        return cls(z85.encode(seed[:32]), z85.encode(seed[32:]))


def guard_listener(socket: zmq.Socket[bytes], keys: Keys | None) -> None:
    # A domain also makes an unencrypted socket refuse old peers, as which any bytes would pass.
    socket.zap_domain = _ZAP_DOMAIN
    if keys:
        socket.curve_server = True
        socket.curve_secretkey = keys.listener_secret


def equip_dialler(socket: zmq.Socket[bytes], keys: Keys | None) -> None:
    if keys:
        socket.curve_serverkey = zmq.curve_public(keys.listener_secret)
        socket.curve_publickey = zmq.curve_public(keys.dialler_secret)
        socket.curve_secretkey = keys.dialler_secret


def zap_reply(request: list[bytes], keys: Keys | None) -> list[bytes]:
    """Answer libzmq's question whether to admit a connection (ZeroMQ RFC 27)."""
    version, request_id, _domain, _host, _identity, mechanism, *credentials = request
    admitted = keys is None or (
        mechanism == b"CURVE"
        and hmac.compare_digest(z85.encode(credentials[0]), zmq.curve_public(keys.dialler_secret))
    )
    return [version, request_id, b"200" if admitted else b"400", b"", b"", b""]


async def asks_for_secret(host: str, port: int, timeout: float) -> bool | None:
    """Whether the ZeroMQ listener there uses CURVE; None if there is no such listener.

    libzmq reports a failed handshake as it does a proxy with nothing behind it. The listener's
    greeting, which is sent in the clear, tells them apart.
    """
    with suppress(OSError, asyncio.IncompleteReadError):
        async with asyncio.timeout(timeout):
            reader, writer = await asyncio.open_connection(host, port)
            try:
                writer.write(_GREETING_START)
                greeting = await reader.readexactly(_GREETING_BYTES)
            finally:
                writer.transport.abort()
        return {b"CURVE": True, b"NULL": False}.get(greeting[_MECHANISM].rstrip(b"\0"))
    return None


def secret_mismatch(address: str, here: bool, there: bool) -> HandshakeError:
    if here and there:
        problem = "has a different secret from this node"
    elif there:
        problem = "asks for a secret, and this node has none"
    else:
        problem = "has no secret, and this node has one"
    return HandshakeError(
        f"{address} {problem}. Give every node the same secret_file or VOIDPS_SECRET"
    )
