"""How fast one reader's link takes what it is given, and whether that is fast enough.

What is queued on a link cannot be taken back, and all else waits behind it. So a link is given only
what it has lately carried in a few seconds, and the rest stays in the log.
"""

import math
from collections import deque
from dataclasses import dataclass

from voidps.replica.log.protocol import TooSlow

LEAST_WINDOW_BYTES = 512 << 10
_MOST_UNCONFIRMED_BYTES = 256 << 10
_WINDOW_SECONDS = 2.0
_SECONDS_BETWEEN_SAMPLES = 0.25
_SHARE_TO_CATCH_UP, _SHARE_TO_KEEP_UP = 0.6, 0.85
_SECONDS_TO_FORGET = 30.0


@dataclass
class _Race:
    """Between the link and the log, for as long as the reader is behind and the link busy."""

    verdict_after: float
    seconds: float = 0.0
    delivered: int = 0
    logged: int = 0
    largest_entry: int = 0

    @property
    def is_lost(self) -> bool:
        """One entry does not make a rate, and a link that carries nothing is down."""
        is_outrun = 0 < self.delivered < self.logged - self.largest_entry
        return is_outrun and self.seconds >= self.verdict_after


class Flow:
    def __init__(self, budget: int, patience: float) -> None:
        self.unqueued = 0
        """Bytes that have been given, and reach the link once the present event is over."""
        self.busy_seconds = 0.0
        """For how long the link has had bulk queued without a break."""
        self.verdict: TooSlow | None = None
        """It stands until the reader has caught up."""
        self._patience = patience
        self._unconfirmed = min(budget // 4, _MOST_UNCONFIRMED_BYTES)
        """So much may count as queued that has in fact arrived: links acknowledge lazily."""
        self._given = self._delivered = self._queued = 0
        self._samples: deque[tuple[float, int]] = deque()
        self._looked_at = 0.0
        self._race: _Race | None = None
        self._is_overloaded = False
        self._proven_rate, self._proven_at = math.inf, 0.0
        """What the link carried when it was last overloaded, and when that ended."""

    @property
    def window(self) -> int:
        """The link is given more while it has less than this queued."""
        lately = self._delivered - self._samples[0][1] if self._samples else 0
        return max(lately, LEAST_WINDOW_BYTES)

    @property
    def rate(self) -> float:
        """Bytes a second, lately."""
        since, delivered = self._samples[0]
        return (self._delivered - delivered) / max(
            self._looked_at - since, _SECONDS_BETWEEN_SAMPLES
        )

    @property
    def bearable_rate(self) -> float:
        """How fast the log may grow for this link. It rises by itself, in case the link has too."""
        if self._is_overloaded:
            return _SHARE_TO_CATCH_UP * self.rate
        age = (self._looked_at - self._proven_at) / _SECONDS_TO_FORGET
        return (_SHARE_TO_KEEP_UP + age**3) * self._proven_rate

    @property
    def is_slow(self) -> bool:
        """Whether it has been busy for longer than a burst takes."""
        return self.busy_seconds >= _WINDOW_SECONDS

    @property
    def is_behind(self) -> bool:
        return self._race is not None

    def give(self, size: int) -> None:
        self.unqueued += size

    def log_grew(self, size: int) -> None:
        """By an entry that this reader needs."""
        if self._race is not None and self._queued:
            self._race.logged += size
            self._race.largest_entry = max(self._race.largest_entry, size)

    def look(self, queued: int, now: float, *, has_all: bool) -> None:
        """End an event. `queued` is the link's own count; `has_all`, that nothing is withheld."""
        seconds, gain = now - self._looked_at, max(self._given - queued - self._delivered, 0)
        if self._race is not None and self._queued:
            self._race.seconds += seconds
            self._race.delivered += gain
        is_still_busy = min(queued, self._queued) > self._unconfirmed
        self.busy_seconds = self.busy_seconds + seconds if is_still_busy else 0.0
        self._looked_at, self._queued = now, queued + self.unqueued
        self._delivered += gain
        self._given, self.unqueued = self._given + self.unqueued, 0
        if has_all and self._queued <= self._unconfirmed:
            if self._is_overloaded and self._race and self._race.seconds:
                self._proven_rate, self._proven_at = self._race.delivered / self._race.seconds, now
            self._race = self.verdict = None
            self._is_overloaded = False
        else:
            self._race = self._race or _Race(self._patience)
            self._is_overloaded |= self.is_slow and not has_all
        if not self._samples or now >= self._samples[-1][0] + _SECONDS_BETWEEN_SAMPLES:
            self._samples.append((now, self._delivered))
        while len(self._samples) > 1 and self._samples[1][0] <= now - _WINDOW_SECONDS:
            self._samples.popleft()

    def judge(self) -> TooSlow | None:
        """A new verdict, if the log outruns the link. It is repeated at growing intervals."""
        if (race := self._race) is None or not race.is_lost:
            return None
        race.verdict_after = 4 * race.seconds
        self.verdict = TooSlow(race.delivered / race.seconds, race.logged / race.seconds)
        return self.verdict
