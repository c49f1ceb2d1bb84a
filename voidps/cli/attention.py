"""Which workers of a large job someone should look at, and why."""

import math
import statistics
from collections.abc import Callable, Sequence

from voidps.node import NodeState, NodeStatus

_SILENT_SECONDS = 5.0
_SLOW = 0.5  # of the typical worker's steps a second
_BEHIND = 10  # times the typical worker's lag, and at least so many entries


def needing_attention(workers: Sequence[NodeStatus]) -> list[tuple[NodeStatus, str]]:
    """Each with its gravest reason. The gravest come first."""
    training = [worker for worker in workers if worker.state is NodeState.TRAINING]
    rate = statistics.median([worker.steps_per_second or 0 for worker in training] or [0])
    lag = statistics.median([worker.lag or 0 for worker in training] or [0])

    def while_training(test: Callable[[NodeStatus], bool]) -> Callable[[NodeStatus], bool]:
        return lambda worker: worker.state is NodeState.TRAINING and test(worker)

    reasons: dict[str, Callable[[NodeStatus], object]] = {
        "failed": lambda worker: worker.state is NodeState.FAILED,
        "held back": lambda worker: worker.updates_held_back,
        "not finite": lambda worker: any(map(_is_not_finite, worker.figures.values())),
        "lost": lambda worker: worker.state is NodeState.LOST,
        "silent": while_training(lambda worker: (worker.last_contact or 0) > _SILENT_SECONDS),
        "behind": while_training(lambda worker: (worker.lag or 0) > _BEHIND * max(1, lag)),
        "slow": while_training(lambda worker: (worker.steps_per_second or 0) < _SLOW * rate),
    }
    found: dict[int, tuple[NodeStatus, str]] = {}
    for reason, applies in reasons.items():
        for worker in filter(applies, workers):
            found.setdefault(id(worker), (worker, reason))
    return list(found.values())


def _is_not_finite(figure: object) -> bool:
    """JSON has no such numbers, so a master sends them as text."""
    return figure in ("nan", "inf", "-inf") or (
        isinstance(figure, float) and not math.isfinite(figure)
    )
