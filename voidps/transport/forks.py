"""Keeps a forked child, such as a data loader, from holding its parent's sockets open.

Otherwise a dead parent's port would stay taken and its connections would look alive. libzmq does
not tell its descriptors, so the child finds them by their addresses.
"""

import os
import socket
import stat
import weakref
from collections.abc import Collection
from contextlib import suppress
from typing import Protocol

from voidps.config import Address

_ANY_HOST = ("0.0.0.0", "::")
# With this in its type, wrapping a descriptor leaves its flags, which the parent shares, alone.
_LEAVE_FLAGS = getattr(socket, "SOCK_NONBLOCK", 0)


class Inherited(Protocol):
    def disown(self) -> tuple[Collection[Address], Collection[Address]]:
        """Never touch the parent's sockets again. Returns the bound and the dialled addresses."""


_transports: weakref.WeakSet[Inherited] = weakref.WeakSet()


def release_in_children(transport: Inherited) -> None:
    _transports.add(transport)


def _after_fork() -> None:
    for transport in list(_transports):
        bound, dialled = transport.disown()
        if bound or dialled:
            _release(bound, dialled)
    _transports.clear()


def _release(bound: Collection[Address], dialled: Collection[Address]) -> None:
    with open(os.devnull) as nothing:
        for descriptor in map(int, os.listdir("/dev/fd")):
            with suppress(OSError):
                if _belongs(descriptor, bound, dialled):
                    # The number stays taken, so that nothing closes another file by it later.
                    os.dup2(nothing.fileno(), descriptor, inheritable=False)


def _belongs(descriptor: int, bound: Collection[Address], dialled: Collection[Address]) -> bool:
    if not stat.S_ISSOCK(os.fstat(descriptor).st_mode):
        return False
    view = socket.socket(type=socket.SOCK_STREAM | _LEAVE_FLAGS, fileno=descriptor)
    try:
        if view.family not in (socket.AF_INET, socket.AF_INET6):
            return False
        host, port = view.getsockname()[:2]
        if any(port == a.port and a.host in (host, *_ANY_HOST) for a in bound):
            return True
        return Address(*view.getpeername()[:2]) in dialled
    finally:
        view.detach()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
