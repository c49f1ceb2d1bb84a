"""The master's side of a link to a launcher or `voidps status`."""

from collections.abc import Callable

from voidps.errors import ProtocolError
from voidps.node.plugin.context import NodeCore
from voidps.node.protocol import Reply, ScriptExited, StatusRequest, StopJob, Welcome
from voidps.node.roles.master.adoption import Adoption
from voidps.node.status import JobStatus, as_json_data
from voidps.transport import Link


async def answer_launcher(
    link: Link, core: NodeCore, adoption: Adoption, status: Callable[[], JobStatus]
) -> None:
    """It is no peer, so what it says counts as this node's own."""
    codec, me = core.router.links.codec, core.identity.me
    link.send(codec.encode(Welcome(me.id, core.identity.run, None)))
    while True:
        message = codec.decode(await link.receive())
        if isinstance(message, ScriptExited):
            await adoption.until_settled()  # the run's record replaces the membership
        if isinstance(message, ScriptExited | StopJob):
            await core.router.deliver(me, message)
        elif not isinstance(message, StatusRequest):
            raise ProtocolError(f"a launcher may not send {type(message).__name__}")
        answer = as_json_data(status()) if isinstance(message, StatusRequest) else None
        link.send(codec.encode(Reply(answer)))
        await link.drain(core.config.buffer_bytes)
