"""One call of a library's `train` or `fit`, as a worker of a job."""

import contextlib
import logging
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import nn
from torch.optim import Optimizer

from voidps.errors import ConfigurationError
from voidps.replica.leases.table import DataPlan
from voidps.torch.data.batches import LeasedBatches
from voidps.torch.fitting.clock import StepClock
from voidps.torch.fitting.groups import BatchGroup, SampledGroups, StreamedGroups
from voidps.torch.fitting.seat import JobSeat
from voidps.torch.sync import ModuleSync
from voidps.torch.tensors import require_kinds

logger = logging.getLogger("voidps.torch")


@dataclass(frozen=True)
class FitMove:
    """What the library does next: train on `batches`, if any, and then tick, if it `ticks`."""

    batches: list[Any] = field(default_factory=list)
    ticks: bool = True
    ticks_to_follow: int = 0
    """Those that come straight after this one, and so will find the same model."""


class JobFit:
    """Constructing it joins the job. `clock.step` is then where the job stands.

    A new run begins at `first_step`, as from a library's own checkpoint.
    """

    def __init__(
        self,
        seat: JobSeat,
        module: nn.Module,
        optimizer: Optimizer,
        groups: SampledGroups | StreamedGroups,
        first_step: int,
        last_step: int,
    ) -> None:
        if not groups.per_epoch:
            raise ConfigurationError("there is nothing to train on: an epoch has no batches")
        require_kinds(module, optimizer)
        self.clock = clock = StepClock(groups.per_epoch, seat.config.workers, first_step, last_step)
        self.is_finished = False
        self.is_stopped = False
        """Whether a worker has ended the job before its last step."""
        start, stop = clock.groups_before(first_step), clock.groups_before(last_step)
        epochs = math.ceil(stop / groups.per_epoch)
        plan = DataPlan(groups.per_epoch, epochs, groups.seed, start=start, stop=stop)
        self.sync = ModuleSync(
            module, optimizer, seat.config, share_frozen=seat.share_frozen, resume=seat.resume
        )
        with contextlib.ExitStack() as on_failure:
            on_failure.push(lambda kind, error, traceback: self.sync.close(error))
            self._leased = LeasedBatches(
                groups, self.sync, plan, groups.order, None, collate_fn=_as_it_is, **groups.loading
            )
            on_failure.pop_all()
        self.rank, self.run = self.sync.server.rank, self.sync.server.driver.context.run
        self._groups: Iterator[BatchGroup] = iter(self._leased)
        self._in_hand: BatchGroup | None = None
        self._has_warned = False
        clock.jump_to(self._leased.trained)

    def moves(self, epoch: int) -> Iterator[FitMove]:
        """Each move with batches must be followed by `stepped`. The last ticks follow `finish`."""
        clock, leased = self.clock, self._leased
        clock.step = max(clock.step, clock.end_of(epoch - 1))
        while (group := self._next_group()) and leased.epoch <= epoch:
            yield from self._ticks(clock.ticks_owed(leased.trained, epoch))
            ticks = clock.may_tick(leased.trained, epoch)
            clock.step += ticks
            yield FitMove(group.batches, ticks)
        if not self.is_stopped:
            yield from self._ticks(clock.end_of(epoch) - clock.step)

    def stepped(self, may_have_skipped: bool) -> None:
        """A gradient scaler skips the optimizer's step when it meets an infinity."""
        assert self._in_hand is not None
        samples, self._in_hand = self._in_hand.samples, None
        sync = self.sync.sync_after_skip if may_have_skipped else self.sync.sync
        sync(samples, None, self._leased.epoch)

    def finish(self) -> None:
        """Put the final model in place. If the data is not used up, that stops all workers."""
        self._finish(stop=True)

    def report(self, figures: Mapping[str, Any], step: int) -> None:
        """Those that are numbers. What a library logs never ends the training."""
        numbers: dict[str, float] = {}
        for name, value in figures.items():
            with contextlib.suppress(TypeError, ValueError, RuntimeError):
                numbers[name] = float(value)
        try:
            self.sync.server.report(**numbers | {"step": step})
        except ConfigurationError as error:
            if not self._has_warned:
                logger.warning("some of the logged figures are left out of the metrics: %s", error)
            self._has_warned = True

    def _next_group(self) -> BatchGroup | None:
        if self._in_hand is None and not self.is_finished:
            self._in_hand = next(self._groups, None)
            if self._in_hand is None:
                self._finish(stop=False)
        return self._in_hand

    def _finish(self, stop: bool) -> None:
        if not self.is_finished:
            self.is_stopped = stop or self.sync.server.should_stop
            self.is_finished, self._in_hand = True, None
            self.sync.finish(stop)

    def _ticks(self, count: int) -> Iterator[FitMove]:
        for to_follow in reversed(range(count)):
            self.clock.step += 1
            yield FitMove(ticks_to_follow=to_follow)


def _as_it_is(group: BatchGroup) -> BatchGroup:
    return group
