"""Where a process stands in its job, as far as that is known before it joins."""

import os
from dataclasses import dataclass

from voidps.config import VoidConfiguration, environment
from voidps.torch.solo import say_there_is_no_job


@dataclass(frozen=True)
class JobSeat:
    config: VoidConfiguration
    share_frozen: bool
    resume: bool

    @property
    def likely_rank(self) -> int:
        """A worker that has yet to be given its rank must not act as the one that saves."""
        return 1 if self.config.rank is None else self.config.rank

    def device_index(self, devices: int) -> int:
        """Launchers give consecutive ranks to the workers of one machine."""
        return (self.config.rank or 0) % devices


def find_seat(config: VoidConfiguration | None, share_frozen: bool, resume: bool) -> JobSeat | None:
    """In `config`'s job or the environment's. None if there is neither."""
    if config is None and not VoidConfiguration.in_env():
        say_there_is_no_job()
        return None
    return JobSeat(config or VoidConfiguration.from_env(), share_frozen, resume)


def hide_torchrun() -> None:
    """Name the job by voidps's own variables, in place of those that ask for a process group."""
    if environment.under_torchrun():
        os.environ.update(VoidConfiguration.from_env().to_env())
        for name in ("LOCAL_RANK", "WORLD_SIZE"):
            os.environ.pop(name, None)
