"""Who holds which rank, when training starts, and when the job is over.

A *seat* is a rank. At most one linked process holds it, and a restarted worker takes it over.
The job starts once, when `workers` seats have been taken. It is over when a worker has finished
and none is still training or expected back.
"""

import enum
import itertools
import math
from dataclasses import dataclass, replace

from voidps.errors import HandshakeError, JobFinishedError


class Standing(enum.Enum):
    TRAINING = "training"
    FINISHED = "finished"
    LEFT = "left"
    LOST = "lost"
    FAILED = "failed"


@dataclass
class Seat:
    rank: int
    worker: str = ""
    launch_token: str | None = None
    standing: Standing = Standing.LOST
    is_linked: bool = False
    said_goodbye: bool = False
    exit_code: int | None = None


class Membership:
    def __init__(self, workers: int, failure_timeout: float, *, supervised: bool) -> None:
        """With `supervised`, a launcher will say of each rank below `workers` how it ended."""
        self.seats: dict[int, Seat] = {}
        self.is_started = False
        self.is_closed = False
        self._workers = workers
        self._failure_timeout = failure_timeout
        self._supervised = supervised
        self._awaited: set[int] = set()
        self._patience_ends = math.inf
        self._is_gathered = True

    def recover(self, seats: list[Seat], is_started: bool) -> None:
        """Take over from an earlier master, and expect those back that had not left it."""
        self.seats = {seat.rank: Seat(seat.rank, seat.worker, seat.launch_token) for seat in seats}
        self.is_started = is_started
        self._is_gathered = False
        self._awaited = {seat.rank for seat in seats if seat.is_linked}

    def open(self, patience_ends: float) -> None:
        """Workers can join from now on, so the wait for those that are expected begins."""
        self._patience_ends = patience_ends

    def recorded_seats(self) -> list[Seat]:
        """For `recover`. One that was lost may be alive: it may be the master that was cut off."""
        return [
            replace(seat, is_linked=not seat.said_goodbye and seat.exit_code is None)
            for seat in self.seats.values()
        ]

    @property
    def deadline(self) -> float | None:
        return self._patience_ends if self._awaited else None

    @property
    def is_gathered(self) -> bool:
        self._is_gathered |= not self._awaited
        return self._is_gathered

    @property
    def is_over(self) -> bool:
        seats = self.seats.values()
        if self._awaited or not self.is_started:
            return False
        if self.is_closed:
            return True
        if any(seat.is_linked and seat.standing is Standing.TRAINING for seat in seats):
            return False
        if self._supervised:
            return all(self._is_settled(rank) for rank in range(self._workers))
        return any(seat.standing is Standing.FINISHED for seat in seats)

    @property
    def failed(self) -> list[Seat]:
        return [seat for seat in self.seats.values() if seat.standing is Standing.FAILED]

    def yet_to_leave(self, *, certain: bool) -> list[int]:
        """Ranks that are linked, or were cut off and may yet come for the final model.

        They are `certain` to come, if a launcher would otherwise have said that they exited.
        """

        def may_come(seat: Seat) -> bool:
            if seat.said_goodbye or seat.exit_code is not None:
                return False
            is_watched = self._supervised and seat.rank < self._workers
            return is_watched or (not certain and seat.standing is Standing.FINISHED)

        return [rank for rank, seat in self.seats.items() if seat.is_linked or may_come(seat)]

    def seat_of(self, worker: str) -> Seat | None:
        return next((seat for seat in self.seats.values() if seat.worker == worker), None)

    def launched_as(self, launch_token: str | None) -> int | None:
        seats = self.seats.values() if launch_token else ()
        return next((seat.rank for seat in seats if seat.launch_token == launch_token), None)

    def holder(self, rank: int) -> str | None:
        seat = self.seats.get(rank)
        return seat.worker if seat and seat.is_linked else None

    def choose_rank(self, wanted: int | None) -> int:
        """The rank that a newcomer would get. Raises if it can have none."""
        rank = next(filter(self._is_free, itertools.count())) if wanted is None else wanted
        if self.holder(rank) is not None:
            raise HandshakeError(f"rank {rank} is taken by a live worker")
        if self.is_closed and rank not in self.seats:
            raise JobFinishedError(f"the job has finished, and rank {rank} took no part in it")
        return rank

    def admit(self, worker: str, rank: int, launch_token: str | None, now: float) -> None:
        before = self.seats.get(rank)
        self.seats[rank] = Seat(rank, worker, launch_token, Standing.TRAINING, is_linked=True)
        self._awaited.discard(rank)
        if before is not None and before.worker == worker:
            soon = now + self._failure_timeout
            if self._is_gathered:
                # If one comes back, the fault may have been the master's, and others may follow.
                self._awaited |= {s.rank for s in self.seats.values() if self._may_return(s)}
            self._patience_ends = soon if self._is_gathered else min(soon, self._patience_ends)
        self._count()

    def finished(self, worker: str) -> None:
        if seat := self.seat_of(worker):
            seat.standing = Standing.FINISHED

    def departed(self, worker: str, *, cleanly: bool, now: float) -> None:
        if seat := self.seat_of(worker):
            seat.is_linked, seat.said_goodbye = False, cleanly
            if seat.standing is Standing.TRAINING:
                seat.standing = Standing.LEFT if cleanly else Standing.LOST
                if seat.launch_token and self._is_gathered:
                    # Its launcher is about to say whether the script failed.
                    self._awaited.add(seat.rank)
                    self._patience_ends = now + self._failure_timeout

    def script_exited(self, rank: int, code: int, *, restarting: bool) -> None:
        seat = self.seats.setdefault(rank, Seat(rank))
        self._awaited.discard(rank)
        seat.exit_code = code
        if restarting:
            seat.standing = Standing.LOST
        else:
            seat.standing = Standing.FAILED if code else Standing.FINISHED
        self._count()

    def tick(self, now: float) -> None:
        if now >= self._patience_ends:
            self._awaited.clear()

    def _count(self) -> None:
        taken = [s for s in self.seats.values() if s.worker or s.standing is not Standing.LOST]
        self.is_started |= len(taken) >= self._workers

    def _may_return(self, seat: Seat) -> bool:
        return seat.standing is Standing.LOST and seat.exit_code is None

    def _is_settled(self, rank: int) -> bool:
        seat = self.seats.get(rank)
        return seat is not None and seat.standing in (Standing.FINISHED, Standing.FAILED)

    def _is_free(self, rank: int) -> bool:
        seat = self.seats.get(rank)
        return seat is None or not (seat.is_linked or seat.standing is Standing.FINISHED)
