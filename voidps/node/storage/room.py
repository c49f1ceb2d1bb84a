"""A disk that is full or failing: telling it from other errors, saying so, and waiting it out."""

import asyncio
import errno
import logging
from collections.abc import Awaitable, Callable

logger = logging.getLogger("voidps")

FULL = frozenset({errno.ENOSPC, errno.EDQUOT})
_DISK_FAULTS = FULL | {errno.EFBIG, errno.EIO, errno.EROFS, errno.ESTALE, errno.ENODEV}
_SECONDS_BETWEEN_ATTEMPTS = 1.0

Write = Callable[[], Awaitable[object]]


def disk_fault(error: BaseException | None) -> OSError | None:
    """The disk's own error, if that is what `error` comes from. A wrong path is no such error."""
    while error is not None:
        if isinstance(error, OSError) and error.errno in _DISK_FAULTS:
            return error
        error = error.__cause__ or error.__context__
    return None


class Room:
    """What a master could not write when it last tried."""

    def __init__(self) -> None:
        self._causes: dict[str, str] = {}

    @property
    def problem(self) -> str | None:
        causes = dict.fromkeys(self._causes.values())
        return f"cannot write {', '.join(self._causes)}: {'; '.join(causes)}" if causes else None

    def note(self, what: str, cause: str | None) -> None:
        """For a file whose writer does its own logging and trying again."""
        if cause is None:
            self._causes.pop(what, None)
        else:
            self._causes[what] = cause

    async def attempt(self, what: str, write: Write) -> bool:
        """False if the disk did not take it. Any other error is raised."""
        try:
            await write()
        except Exception as error:
            if (fault := disk_fault(error)) is None:
                raise
            if what not in self._causes:
                logger.warning("cannot write %s: %s; waiting for room", what, fault.strerror)
            self._causes[what] = str(fault.strerror)
            return False
        if self._causes.pop(what, None) is not None:
            logger.warning("there is room again: wrote %s", what)
        return True

    async def insist(
        self, what: str, write: Write, gives_up_within: Callable[[float], Awaitable[bool]]
    ) -> bool:
        """Attempt it until it is written. False if the caller gave up first."""
        now = asyncio.get_running_loop().time
        began = now()
        while not await self.attempt(what, write):
            # A large file fills the disk anew each time, so the disk is left alone for longer.
            if await gives_up_within(_SECONDS_BETWEEN_ATTEMPTS + 2 * (now() - began)):
                return False
            began = now()
        return True
