"""Bringing a worker's caller to a halt between two steps, where its state is whole.

A call to the server is such a place. A script that makes none for a while is most likely evaluating
or loading data, and is between two steps if its weights are as the last call left them.
"""

import asyncio
from collections.abc import Callable

from voidps.replica.model.local import LocalModel

_SAMPLED_ARRAYS = 6
_SAMPLED_VALUES = 64
_POLL_SECONDS = 0.05
_LEAST_PATIENCE_SECONDS = 0.5


class Pauses:
    def __init__(self, local: LocalModel, stop_timeout: float) -> None:
        self.is_stop_wanted = False
        self.caller: asyncio.Task[object] | None = None
        """The task that made the latest call."""
        self.step_seconds = 0.0
        self._local = local
        self._most_patience = stop_timeout / 2  # the other half is for the disk
        self._loop = asyncio.get_running_loop()
        self._is_in_call = False
        self._trainable: tuple[str, ...] | None = None
        self._places: list[tuple[str, slice]] = []
        self._left: list[bytes] | None = None

    @property
    def is_between_steps(self) -> bool:
        """Judged by a sample of the weights, which costs a step next to nothing."""
        return self._left is not None and self._left == self._sample()

    def call_begins(self) -> None:
        self.caller, self._is_in_call = asyncio.current_task(), True
        if self.is_stop_wanted:
            raise asyncio.CancelledError

    def call_ends(self) -> None:
        self._is_in_call, self._left = False, self._sample()

    def ask_to_stop(self, break_in: Callable[[], object]) -> None:
        """On any thread: cancel the present call or the next. If none comes, `break_in`."""
        self.is_stop_wanted = True
        self._loop.call_soon_threadsafe(self._press, break_in, self._loop.time())

    def _press(self, break_in: Callable[[], object], asked_at: float) -> None:
        waited = self._loop.time() - asked_at
        is_overdue = waited > 2 * self.step_seconds + _LEAST_PATIENCE_SECONDS
        if not self.is_stop_wanted:
            return
        if self._is_in_call and self.caller is not None:
            self.caller.cancel()
        elif waited > self._most_patience or (is_overdue and self.is_between_steps):
            break_in()
        else:
            self._loop.call_later(_POLL_SECONDS, self._press, break_in, asked_at)

    def _sample(self) -> list[bytes] | None:
        local = self._local
        try:
            if local.trainable is not self._trainable:
                self._places = [
                    (name, slice(None, None, local.params[name].size // _SAMPLED_VALUES | 1))
                    for name in local.trainable[:: len(local.trainable) // _SAMPLED_ARRAYS + 1]
                ]
                self._trainable = local.trainable
            return [local.params[name].flat[every].tobytes() for name, every in self._places]
        except (KeyError, AttributeError):  # the call says what is wrong with the params
            return None
