"""Which processes the ledger lets go of, so that it does not grow with the number of joins.

A process that has gone is remembered while `REMEMBERED_JOINS` new ones join, because it may only
be cut off. If it comes back even later, nobody knows which of its last submissions were logged. All
then count as logged, so that none is applied twice.
"""

import logging
from collections.abc import Callable

from voidps.replica.log.entries import Forgotten, Joined
from voidps.replica.log.ledger import Ledger
from voidps.replica.log.protocol import Greeting

logger = logging.getLogger("voidps")

REMEMBERED_JOINS = 64


def forgettable(ledger: Ledger, workers: int, is_held: Callable[[str], bool]) -> Forgotten | None:
    """The ranks below `workers` keep their positions for ever, however long they are away."""
    members = ledger.members.values()
    recent = [m for m in members if m.is_live or ledger.joins - m.left_at <= REMEMBERED_JOINS]
    ranks = {*range(workers), *(member.rank for member in recent)}
    last = {m.rank: m for m in members if m.rank in ranks}
    last_to_give = {m.rank: m for m in members if m.rank in ranks and m.sequence}
    kept = {member.worker for member in (*recent, *last.values(), *last_to_give.values())}
    gone = tuple(name for name in ledger.members if name not in kept and not is_held(name))
    return Forgotten(gone) if gone else None


def joining(ledger: Ledger, worker: str, rank: int, greeting: Greeting) -> Joined:
    past = greeting.past
    if past is None or worker in ledger.members or ledger.joins - past.joins <= REMEMBERED_JOINS:
        return Joined(worker, rank)
    logger.warning(
        "worker %d was away while %d others joined: updates that it had on their way may be lost",
        rank,
        ledger.joins - past.joins,
    )
    return Joined(worker, rank, past.sequence, past.steps)
