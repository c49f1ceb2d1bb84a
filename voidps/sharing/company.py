"""A worker's work beside the others', as the log tells it.

Updates are scaled down because several workers make the same progress at once. One that is idle, or
that finished after little work, makes none, and must not lower the scale of the others.
"""

from collections import deque

from voidps.replica import Member, Work
from voidps.sharing.options import LONGEST_INTERVAL

_WINDOW_STEPS = 32
_FULL_PACE = 0.5
"""Within a window, the log shows a worker of equal speed as up to this much slower."""


class Company:
    def __init__(self) -> None:
        self._marks: deque[tuple[int, dict[str, int]]] = deque(maxlen=2)
        """Own steps, and the others' by then. The older mark is a window or two ago."""

    def count(self, work: Work) -> int:
        """Another counts in full if it is level with this one or keeps pace, and else by pace."""
        done = {member.worker: _shared_steps(member) for member in _others(work)}
        if not self._marks or work.steps - self._marks[-1][0] >= _WINDOW_STEPS:
            self._marks.append((work.steps, done))
        steps_then, done_then = self._marks[0]
        full = _FULL_PACE * max(work.steps - steps_then, 1)
        behind = [w for w in done_then if done.get(w, work.steps) < work.steps - _WINDOW_STEPS]
        shortfall = sum(max(1 - (done[w] - done_then[w]) / full, 0) for w in behind)
        return max(1 + len(done) - round(shortfall), 1)


def steps_behind_residual(work: Work) -> int:
    """Earlier processes whose residual was not restored count for at most as much again."""
    own = work.steps + work.restored_steps
    return max(own + min(max(_earlier_steps(work, work.rank) - work.restored_steps, 0), own), 1)


def share_of_leaver(work: Work) -> float:
    """This worker's part of what the live workers have done."""
    total = own = max(work.steps + work.restored_steps, 1)
    for member in _others(work):
        # After a stop of the whole job, the others have their residuals back too.
        steps = _shared_steps(member) + bool(work.restored_steps) * _earlier_steps(
            work, member.rank
        )
        may_be_level = not member.is_finished and steps <= own <= steps + LONGEST_INTERVAL
        total += own if may_be_level else steps
    return own / total


def _others(work: Work) -> list[Member]:
    return [member for member in work.ledger.live if member.rank != work.rank]


def _earlier_steps(work: Work, rank: int) -> int:
    """A worker that has just rejoined may still find itself among the departed."""
    present = (m for m in work.ledger.members.values() if m.is_live or m.worker == work.worker)
    their_steps = sum(member.steps for member in present if member.rank == rank)
    return max(work.ledger.steps_by_rank()[rank] - their_steps, 0)


def _shared_steps(member: Member) -> int:
    """Steps that change nothing lead to no updates, and are left out."""
    return min(member.steps, member.sequence * LONGEST_INTERVAL)
