"""What a tenant asks for, and the changes to the table with which the lessor answers in the log."""

from dataclasses import dataclass, replace

from voidps.replica.leases.table import END_OF_ORDER, DataPlan, Holding, LeasedSpan, LeaseTable
from voidps.wire import VoidMessage


@dataclass(frozen=True)
class LeaseWanted(VoidMessage):
    """It says everything, so it makes up for any earlier one that was lost or not answered."""

    number: int
    plan: DataPlan
    batch_size: int
    claimed: tuple[LeasedSpan, ...]
    """What the worker takes itself to hold."""
    next_mark: int
    stock: int
    """The samples that it has not drawn yet."""
    least: int
    """How many more samples it needs if it is not to wait. With 0 it wants none."""
    rate: float
    """The samples that it trains in a second, or 0 while it does not know."""
    is_idle: bool


@dataclass(frozen=True)
class LeaseRefused(VoidMessage):
    reason: str


@dataclass(frozen=True)
class LeaseChange(VoidMessage):
    def applied_to(self, table: LeaseTable | None) -> LeaseTable:
        raise NotImplementedError


@dataclass(frozen=True)
class Planned(LeaseChange):
    plan: DataPlan

    def applied_to(self, table: LeaseTable | None) -> LeaseTable:
        if table is None:
            return LeaseTable(self.plan, ((self.plan.start, END_OF_ORDER),))
        return replace(table, plan=self.plan)


@dataclass(frozen=True)
class Granted(LeaseChange):
    worker: str
    holding: Holding

    def applied_to(self, table: LeaseTable | None) -> LeaseTable:
        assert table is not None
        return table.granted(self.worker, self.holding)


@dataclass(frozen=True)
class Recalled(LeaseChange):
    worker: str

    def applied_to(self, table: LeaseTable | None) -> LeaseTable:
        assert table is not None
        return table.recalled(self.worker)


@dataclass(frozen=True)
class WrittenOff(LeaseChange):
    """All are idle. What they still hold was given to their scripts, but no step has followed."""

    def applied_to(self, table: LeaseTable | None) -> LeaseTable:
        assert table is not None
        for worker in table.holdings:
            table = table.trained(worker, END_OF_ORDER)
        return table


LEASE_MESSAGES = (LeaseWanted, LeaseRefused, Planned, Granted, Recalled, WrittenOff)
