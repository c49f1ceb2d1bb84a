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

    @property
    def number_on_machine(self) -> int | None:
        """Workers that are started one by one have no `local_rank`, but may have ranks in a row."""
        config = self.config
        return config.local_rank if "local_rank" in config.model_fields_set else config.rank

    def device_index(self, devices: int) -> int:
        return (self.number_on_machine or 0) % devices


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
