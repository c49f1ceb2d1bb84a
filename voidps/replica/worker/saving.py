"""When a worker's own state goes to its disk, and which of it comes back.

The master asks for it with each checkpoint, and commits that checkpoint once the workers have
answered. So after a power cut the newest checkpoint has a fitting file on every worker.
"""

import asyncio
import logging
from collections.abc import Callable
from functools import cached_property

from voidps.node import DriverContext
from voidps.replica.layout import Arrays
from voidps.replica.log.algorithm import Algorithm
from voidps.replica.log.protocol import SaveDone, SaveWanted
from voidps.replica.log.transfer import StateProvider
from voidps.replica.saved.files import SavedMoment, StateFiles
from voidps.replica.saved.moment import UPDATER
from voidps.replica.worker.own_state import OwnState
from voidps.replica.worker.worker import Worker

logger = logging.getLogger("voidps")


class Saver:
    def __init__(self, context: DriverContext, worker: Worker, algorithm: Algorithm) -> None:
        self.providers: dict[str, StateProvider] = {}
        self.failures = 0
        self.kept: dict[str, Arrays] = {}
        """What the providers gave at the position at which this process has started."""
        self._context = context
        self._worker = worker
        self._state = OwnState(worker, algorithm)
        self._newest: SavedMoment | None = None
        self._on_disk = (0, 0)
        """The steps and submissions of this process at the last moment that was saved."""
        self._has_started = self._is_failing = False
        self._answer: tuple[str, SaveDone] | None = None
        self._committing: asyncio.Task[None] | None = None

    @property
    def is_wanted(self) -> bool:
        return self._state.is_pinned

    @property
    def is_up_to_date(self) -> bool:
        return self._on_disk == self._now()

    @cached_property
    def _files(self) -> StateFiles | None:
        output, work = self._context.configuration.output, self._worker.work
        return StateFiles(output, self._context.run, work.rank) if output else None

    def wanted(self, master: str, request: SaveWanted) -> None:
        """In a hook. The caller may be in the middle of a step, so it waits for the next call."""
        self._answer = master, SaveDone(request.number)
        can_save = self._has_started and self._files is not None
        if can_save and not self.is_up_to_date:
            self._state.pin()
        if not can_save or self._on_disk[1] == self._worker.sequence:
            self._send(self._take_answer())  # what the disk has already fits that checkpoint

    def restore(self) -> bool:
        """In the first call: go on from where this rank was. It blocks.

        Says whether the disk had the rank's state of that position.
        """
        worker, files = self._worker, self._files
        taken, at_start = worker.standing.taken, None
        worker.work.take_up(taken)
        worker.close_call()  # only now do the caller's arrays become the shared model
        worker.open_call()
        for saved in files.newest_first() if files else ():
            self._newest = self._newest or saved
            if files and saved.moment.fits(taken):
                at_start = saved
                self._state.restore(saved, worker.standing)
                files.keep_up_to(saved.number)  # later ones are of a future that was lost
                break
            if at_start is None and saved.moment.is_at(taken):
                at_start = saved
        else:
            if files and taken.iteration:
                logger.warning(
                    "worker %d has no saved state that fits in %s. It goes on from step %d, "
                    "without the progress that it had not sent",
                    *(worker.work.rank, files.folder, taken.iteration),
                )
        if at_start is not None:
            self.kept, self._newest = at_start.kept(), None
        self._on_disk, self._has_started = self._now(), True
        return at_start is not None

    def stale_updater_state(self) -> Arrays | None:
        """Of some other position, which is still better than none. It blocks."""
        return self._newest.kept().get(UPDATER) if self._newest else None

    async def save(self) -> None:
        """With the caller's arrays open. It does not wait for the disk, and never fails."""
        await self.wait_for_disk()
        async with self._context.exclusive():
            answer, now = self._take_answer(), self._now()
            commit = None
            if self._has_started and self._files is not None and not self.is_up_to_date:
                commit = await self._context.offload(self._write, self._files)
            self._state.unpin()
            self._committing = asyncio.create_task(self._commit(commit, now, answer))

    async def wait_for_disk(self) -> None:
        if self._committing is not None:
            await asyncio.wait([self._committing])

    def _now(self) -> tuple[int, int]:
        return self._worker.work.steps, self._worker.sequence

    def _write(self, files: StateFiles) -> Callable[[], None] | None:
        try:
            return files.write(*self._state.take(self.providers))
        except Exception as error:  # a full disk, or a provider
            self._warn(error)
            return None

    async def _commit(
        self,
        commit: Callable[[], None] | None,
        moment: tuple[int, int],
        answer: tuple[str, SaveDone] | None,
    ) -> None:
        try:
            if commit is not None:
                await self._context.offload(commit)
                self._on_disk, self._is_failing = moment, False
        except OSError as error:
            self._warn(error)
        self._send(answer)

    def _take_answer(self) -> tuple[str, SaveDone] | None:
        answer, self._answer = self._answer, None
        return answer

    def _send(self, answer: tuple[str, SaveDone] | None) -> None:
        if answer is not None:
            self._context.send(*answer)

    def _warn(self, error: Exception) -> None:
        self.failures += 1
        if self._is_failing:  # a master that waits for room asks again every few seconds
            return
        self._is_failing = True
        rank, output = self._worker.work.rank, self._context.configuration.output
        logger.warning("worker %d could not save its own state in %s: %s", rank, output, error)
