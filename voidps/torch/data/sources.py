"""Where a loader's leases come from: from the job, or, with no job, straight from the plan."""

from typing import Protocol

from voidps.errors import ConfigurationError
from voidps.replica.leases.table import DataPlan, LeasedSpan
from voidps.torch.solo import SoloSync
from voidps.torch.sync import ModuleSync


class LeaseSource(Protocol):
    @property
    def trained(self) -> int:
        """Samples, by the whole job."""

    def draw(self) -> LeasedSpan | None:
        """The next batch, or None if the job has none to give at present."""

    def hand_out(self, batch: LeasedSpan) -> None:
        """The script has this batch, so it is part of the next step."""

    def rewind(self) -> None:
        """Have all that no step has followed drawn again."""

    def wait_for_more(self) -> bool:
        """Wait until there is a batch to draw, or until there never will be."""


class JobLeases:
    def __init__(self, sync: ModuleSync, plan: DataPlan, batch_size: int, ahead: int) -> None:
        """`ahead` is how many batches are drawn before the first is handed out."""
        sync.require_open()
        self._sync, self._tenant = sync, sync.tenant
        if sync.has_loader:
            raise ConfigurationError(
                "this worker already has an ElasticLoader, and a job has only one. Make it once, "
                "with epochs=, and join several data sets with torch.utils.data.ConcatDataset"
            )
        self._tenant.enrol(plan, batch_size, ahead)
        sync.fetch_lease()

    @property
    def trained(self) -> int:
        return self._tenant.trained

    def draw(self) -> LeasedSpan | None:
        if (batch := self._tenant.draw()) is None and self._tenant.expects_more:
            self._sync.fetch_lease()
            return self._tenant.draw() if self._tenant.has_stock else None
        return batch

    def hand_out(self, batch: LeasedSpan) -> None:
        self._tenant.handed = batch.end_mark

    def rewind(self) -> None:
        self._sync.require_open()
        self._tenant.rewind()

    def wait_for_more(self) -> bool:
        self._sync.wait_for_lease()
        return self._tenant.has_stock


class SoloLeases:
    """A sample's mark is its place in the order."""

    def __init__(self, sync: SoloSync, plan: DataPlan, batch_size: int) -> None:
        self._server, self._plan, self._batch_size = sync.server, plan, batch_size
        self._drawn = self._handed = self._stepped = min(plan.start, plan.total)
        self._steps_seen = sync.server.total_steps

    @property
    def trained(self) -> int:
        self._note_steps()
        return self._stepped

    def draw(self) -> LeasedSpan | None:
        if self._drawn == self._plan.total:
            return None
        start, self._drawn = self._plan.cut(self._drawn, self._plan.total, self._batch_size)
        return LeasedSpan(start, start, self._drawn)

    def hand_out(self, batch: LeasedSpan) -> None:
        self._note_steps()
        self._handed = batch.end_mark

    def rewind(self) -> None:
        self._drawn = self._handed = self.trained

    def wait_for_more(self) -> bool:
        self._stepped = self._handed
        return False

    def _note_steps(self) -> None:
        if self._steps_seen != self._server.total_steps:
            self._steps_seen, self._stepped = self._server.total_steps, self._handed
