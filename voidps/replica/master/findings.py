"""What the leader tells the user: where its copy came from, and how the job stands and ends."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

from voidps.node import LinkedWorker, Tally, WorkerTally
from voidps.replica.feeding.feeds import Feeds
from voidps.replica.log.copy import ORIGIN, Copy, model_checksum
from voidps.replica.master.guard import RankHistory
from voidps.replica.master.recovery import Recovery

logger = logging.getLogger("voidps")


class Findings:
    def __init__(self) -> None:
        self._first_checksum: str | None = None
        self._final_checksum: str | None = None
        self._identical: bool | None = None
        self._recovered: dict[str, Any] | None = None

    def begins_with(
        self, copy: Copy, recovery: Recovery, workers: Mapping[str, LinkedWorker]
    ) -> None:
        if copy.position == ORIGIN:
            self._first_checksum = model_checksum(copy.shared.params())
            return
        if (worker := workers.get(recovery.source or "")) is not None:
            source = f"worker {worker.peer.rank}" if worker.peer.trains else "an observer"
        else:
            source = "the journal" if recovery.history else "the checkpoint"
        absent = sorted(m.rank for m in copy.ledger.training if m.worker not in workers)
        self._recovered = {"from": source, "updates": copy.ledger.updates, "absent": absent}
        loss = f"; ranks {absent} bring back only what they saved to their disks" if absent else ""
        logger.warning("continuing from %s, at update %d%s", source, copy.ledger.updates, loss)

    def ends_with(self, copy: Copy) -> None:
        self._final_checksum = model_checksum(copy.shared.params())
        if self._final_checksum == self._first_checksum:
            logger.warning("the model has not changed: were the params updated in place?")

    def compare(self, worker: LinkedWorker, checksum: str) -> None:
        matches = checksum == self._final_checksum
        self._identical = matches and self._identical is not False
        if not matches:
            logger.error("worker %s ended with another model than the master's", worker.peer.rank)

    def tally(
        self,
        copy: Copy,
        feeds: Feeds,
        lag_of: Callable[[str], int | None],
        workers: Mapping[str, LinkedWorker],
        guard_history: Mapping[int, RankHistory],
    ) -> Tally:
        lags = {each.rank: lag_of(each.worker) for each in list(copy.ledger.members.values())}
        steps = copy.ledger.steps_by_rank()
        held_back = {rank: past.updates_held_back for rank, past in list(guard_history.items())}
        details: dict[str, Any] = {"log_bytes": feeds.log.nbytes, "recovered": self._recovered}
        if too_slow := [
            {
                "rank": worker.peer.rank,
                "link_rate": round(verdict.link_rate),
                "log_rate": round(verdict.log_rate),
            }
            for name, worker in workers.items()
            if (verdict := feeds.verdict(name))
        ]:
            details["cannot_keep_up"] = too_slow
        return Tally(
            updates=copy.ledger.updates,
            steps=copy.ledger.total_steps,
            identical=self._identical,
            model_bytes=copy.shared.layout.nbytes,
            workers={r: WorkerTally(steps[r], lag, held_back.get(r, 0)) for r, lag in lags.items()},
            details=details,
        )
