"""An algorithm on the log: how progress is shared, merged and folded. It knows no role or thread.

A worker trains on `local = shared + its updates on their way + what it has not sent`. The log keeps
that true for it: when an update of the worker's own is folded, it is first taken out of
`local` with `add`, and whatever moves `shared` moves `local` too.

These methods are plain and synchronous. They run one at a time, on a thread if the model is large.
"""

import enum
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from voidps.errors import ProtocolError
from voidps.replica.layout import Array, Arrays, Layout
from voidps.replica.log.entries import Update
from voidps.replica.log.ledger import Ledger, Member
from voidps.replica.model.local import LocalModel
from voidps.replica.model.shared import SharedModel


class Occasion(enum.Enum):
    STEP = "step"
    LEAVE = "leave"
    FINISH = "finish"


class Verdict(enum.Enum):
    LOG = "log"
    """Log the update as it is."""
    HOLD = "hold"
    """The algorithm has taken it in, and its next publication stands for it."""
    DROP = "drop"


class UpdateSize(NamedTuple):
    value: float
    """How far it moves a typical weight, in any unit that all workers share."""
    steps: int = 1
    """The steps behind it, since more of them make a larger update."""


class Work(Protocol):
    """A worker, as its algorithm sees it."""

    local: LocalModel
    worker: str
    rank: int
    steps: int
    """Syncs by this process, the present one included."""
    restored_steps: int
    """Further syncs, by earlier processes of this rank whose unsent progress this one took up."""
    samples: int
    """Samples reported by this rank, across restarts."""
    unshared_steps: int
    """Syncs since `share` last returned an update, the present one included."""
    unshared_samples: int
    unshared_seconds: float
    """Time spent between those syncs, which is to say training."""
    exchange_seconds: float
    """All the time spent in syncs that sent or folded something."""

    @property
    def shared(self) -> SharedModel: ...

    @property
    def ledger(self) -> Ledger: ...

    @property
    def on_their_way(self) -> Sequence[Update]:
        """Own updates that `shared` does not hold yet, oldest first."""

    @property
    def lead(self) -> int:
        """Steps ahead of the slowest other worker that is still training."""

    def restart(self) -> None:
        """Give up all progress that `shared` lacks: this call will leave `local` equal to it."""


class Combiner(Protocol):
    """Merges updates on a relay. A source is a worker, or a relay behind this one."""

    @property
    def deadline(self) -> float | None:
        """When `take` wants to be asked, should nothing else happen."""

    def add(self, source: str, givers: Sequence[str], update: Update, now: float) -> bool:
        """Take in a checked update, or another relay's. False has it passed on as it is."""

    def take(
        self, shared: SharedModel, now: float, at_once: bool
    ) -> tuple[Update, Sequence[str], Mapping[int, Update]] | None:
        """What is to go up now, the source of each update that it stands for, and previews.

        A preview is for the worker at that place among the sources, to train on in place of its own
        update until the log has that. It must move no weight that its own does not.

        A source's updates go up in the order in which they came. With `at_once`, something has to
        go up, if anything is held. A complete update goes up alone, as the guard may discard it.
        """

    def expect(self, source: str) -> None:
        """The source trains, or has workers that do."""

    def forget(self, source: str) -> None:
        """Nothing is held of this source, and it has finished or gone."""


class Algorithm(ABC):
    """`share`, `add` and `check` are enough for a compressor; the rest has defaults."""

    # On every copy

    def new_state(self, layout: Layout) -> Arrays:
        """The first value of `SharedModel.state`: flat arrays that only `fold` may change."""
        return {}

    @abstractmethod
    def add(self, update: Update, weights: Mapping[str, Array], factor: float) -> None:
        """Add `factor` times the update, as its worker sent it, to flat `weights`."""

    def fold(
        self, update: Update, shared: SharedModel, local: Mapping[str, Array] | None, workers: int
    ) -> None:
        """Apply a logged update to `shared`, and move `local`, if given, by the same amount.

        It must give the same bits on every copy. `workers` is how many are live at this entry.
        """
        for weights in filter(None, (shared.weights, local)):
            self.add(update, weights, 1 / workers)

    def as_received(self, update: Update) -> Update:
        """The update as other nodes will decode it, which is what its maker must fold too."""
        return update

    # On a worker

    def start_afresh(self, work: Work) -> None:  # noqa: B027
        """A call is ending with nothing unsent, as after entering or a complete update."""

    @abstractmethod
    def share(self, work: Work, occasion: Occasion) -> Update | Sequence[Update] | None:
        """The update to send now, if any, made without changing either model.

        A large one may be a list of pieces, which need no turn. Each is a submission of its own,
        and the last bears the worker's position.

        It is called after each step and once on leaving or finishing, and must raise
        `NonFiniteUpdateError` if the step spoilt a weight, even when there is nothing to send.
        """

    def steps_unsent(self, work: Work) -> int:
        """After `share`: how many of the latest steps are still partly unsent.

        The position in the log stays that far behind, so a worker that dies takes them again.
        """
        return 0

    def is_quiet(self, work: Work) -> bool:
        """Whether `share` will return None after this step, and `must_wait` False.

        The blocking API then runs the step on the caller's thread, which saves two thread switches.
        """
        return False

    def must_wait(self, work: Work) -> bool:
        """Whether `sync()` has to go on folding before it returns."""
        return bool(work.on_their_way)

    def finish(self, work: Work) -> Iterable[Update]:
        """What a finished worker hands in to `gather`, lazily, in parts of a few megabytes.

        It is called again after a lost link, and must then cut the parts in the same way.
        """
        return ()

    # For relays. These two are not public, and may change.

    def combiner(self) -> Combiner | None:
        """Without one, a relay passes each update on as it is."""
        return None

    def split(self, merged: Update, count: int, layout: Layout) -> Sequence[Update]:
        """For each of the `count` updates that a `Combiner` merged, one that `gather` will hold.

        Together they must do what those would have done. Raises as `check` does.
        """
        raise ProtocolError("this job's updates cannot be merged")

    # On the master

    @abstractmethod
    def check(self, update: Update, layout: Layout) -> None:
        """Raise `ProtocolError` unless a worker's update is well formed, fits and is finite."""

    def size_of(self, update: Update, layout: Layout, steps: int) -> UpdateSize | None:
        """What the guard judges a checked update by. With None it lets the update pass.

        `steps` are those that the log has from the update's rank.
        """
        return None

    def gather(self, update: Update, giver: Member, shared: SharedModel, now: float) -> Verdict:
        """Decide on a checked update, which is the master's to keep. Each is offered once."""
        return Verdict.LOG

    def publish(self, shared: SharedModel, ledger: Ledger, now: float, last: bool) -> Update | None:
        """An update that stands for all that is held, or None to go on holding.

        It is asked after every entry and every held update, and at `deadline`. With `last`, the
        job is ending, or is being stopped while a leaver's update is held, or a successor has come
        for a worker whose update is. Otherwise what is held dies with the master, and workers send
        it again.
        """
        return None

    def still_held(self, worker: str) -> int:
        """How many of a worker's latest held updates the last publication did not stand for."""
        return 0

    def limit_rate(self, for_joiners: float, for_slow_links: float) -> None:  # noqa: B027
        """Two requests to let the log grow by at most so many bytes a second, or infinity.

        With the first, joiners soon have the model. With the second, every worker's link keeps up.
        """

    def deadline(self) -> float | None:
        """When `publish` wants to be asked, should nothing else happen."""
        return None
