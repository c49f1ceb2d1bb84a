"""The line between a master and a launcher or `voidps status`: one question, one answer."""

import asyncio
from typing import Any, Self

from pydantic import ValidationError

from voidps.config import VoidConfiguration
from voidps.errors import PeerLostError, ProtocolError
from voidps.node.concurrency import uninterrupted
from voidps.node.protocol import (
    NODE_MESSAGES,
    ControlHello,
    Reply,
    ScriptExited,
    StatusRequest,
    StopJob,
)
from voidps.node.roles import handshake
from voidps.node.status import JobStatus
from voidps.transport import Transport, ZmqTransport
from voidps.wire import MessageCodec, VoidMessage


class JobControl:
    """Talks to the master at `config.master`. Raises `PeerLostError` once that has gone."""

    def __init__(self, config: VoidConfiguration, *, transport: Transport | None = None) -> None:
        self._config = config
        self._transport = transport or ZmqTransport()
        self._codec = MessageCodec(NODE_MESSAGES)
        self._one_at_a_time = asyncio.Lock()

    async def __aenter__(self) -> Self:
        config = self._config
        try:
            await self._transport.open(handshake.link_settings(config))
            self._link = await handshake.dial(
                self._transport, "the master", config.master, config.connect_timeout
            )
            hello = ControlHello(config.launch_token)
            await handshake.shake_hands(self._link, self._codec, hello, "the master")
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await uninterrupted(self._transport.close())

    async def status(self) -> dict[str, Any]:
        """As `voidps status --json` prints it."""
        return dict(await self._ask(StatusRequest()))

    async def typed_status(self) -> JobStatus:
        try:
            return JobStatus.model_validate(await self.status())
        except ValidationError:
            raise ProtocolError(f"{self._config.master} sent a malformed status") from None

    async def script_exited(
        self, rank: int | None, code: int, *, restarting: bool = False, token: str | None = None
    ) -> None:
        """Code 0 counts as finished; any other as failed for good, unless `restarting`.

        Without a rank, the worker is the one whose configuration had `token` as `launch_token`.
        """
        await self._ask(ScriptExited(rank, code, restarting, token))

    async def fail(self, reason: str) -> None:
        await self._ask(StopJob(reason))

    async def interrupt(self) -> None:
        await self._ask(StopJob(None))

    async def stay_linked(self) -> None:
        """Ask nothing more, and keep the link. Raises `PeerLostError` when the master goes."""
        async with self._one_at_a_time:
            await self._link.receive()

    async def _ask(self, message: VoidMessage) -> Any:
        async with self._one_at_a_time:
            self._link.send(self._codec.encode(message))
            try:
                reply = self._codec.decode(await self._link.receive())
            except PeerLostError as error:
                raise PeerLostError(f"lost the master at {self._config.master}: {error}") from None
            except asyncio.CancelledError:
                self._link.abort("a question was cancelled")
                raise
        if not isinstance(reply, Reply):
            raise ProtocolError(f"the master answered with a {type(reply).__name__}")
        return reply.value
