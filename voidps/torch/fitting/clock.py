"""The job's steps, counted as under DDP: one step is one group for each of `workers`.

Schedules, `max_steps` and intervals so keep their meaning, though workers train at their own pace.
Every worker *ticks* once for each of the job's steps. A fast one also trains without ticking, and a
slow one also ticks without training.

The last tick of an epoch never comes with training, since a worker learns that the epoch is over
only by asking for another group.
"""

import math
from dataclasses import dataclass

_SLACK = 1
"""Steps by which a worker may differ from the job, so that equal workers tick as they train."""


@dataclass
class StepClock:
    groups_per_epoch: int
    workers: int
    step: int
    """The ticks so far."""
    last_step: int

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.groups_per_epoch / self.workers)

    def groups_before(self, step: int) -> int:
        epochs, steps = divmod(step, self.steps_per_epoch)
        return epochs * self.groups_per_epoch + steps * self.workers

    def end_of(self, epoch: int) -> int:
        return min((epoch + 1) * self.steps_per_epoch, self.last_step)

    def jump_to(self, trained_groups: int) -> None:
        """For a worker that joins a job under way. The job's last tick is left for it."""
        self.step = max(self.step, min(int(self._steps_in(trained_groups)), self.last_step - 1))

    def ticks_owed(self, trained_groups: int, epoch: int) -> int:
        """Before training in `epoch`."""
        due = min(math.ceil(self._steps_in(trained_groups)) - _SLACK, self.end_of(epoch) - 1)
        return max(due - self.step, 0)

    def may_tick(self, trained_groups: int, epoch: int) -> bool:
        """Whether a tick goes with the training that is about to be done."""
        return self.step < min(self._steps_in(trained_groups) + _SLACK, self.end_of(epoch) - 1)

    def _steps_in(self, groups: int) -> float:
        epochs, rest = divmod(groups, self.groups_per_epoch)
        return epochs * self.steps_per_epoch + rest / self.workers
