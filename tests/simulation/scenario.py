"""What a seed stands for: a job, a network, and what goes wrong when."""

import random
from dataclasses import dataclass

FAILURE_TIMEOUT = 2.0
REJOIN_TIMEOUT = 40.0

DRIVERS = {
    "lossless": {"gradient_sharing": {"compression": "none", "scale": "sum"}},
    "threshold": {"gradient_sharing": {"threshold": 1, "scale": "sum"}},
    "averaging": {"averaging": {"frequency": 2, "round_timeout": 3}},
    "streaming": {"streaming": {}},
    "exact streaming": {"streaming": {"bits": 32}},
}
MODES = ["lossless", "lossless", "threshold", "threshold", "averaging"]


@dataclass(frozen=True)
class Fault:
    at: float
    kind: str  # cut, partition, freeze or kill
    rank: int | None  # None for the master
    lasts: float  # until it heals, thaws or is restarted


@dataclass(frozen=True)
class Scenario:
    seed: int
    mode: str
    workers: int
    steps: int
    step_seconds: float
    buffer_bytes: int
    checkpoint_every: float
    delay: float
    bandwidth: float
    faults: tuple[Fault, ...]
    master_dies_for_good_at: float | None = None

    @classmethod
    def of(cls, seed):
        """Seeds below zero are the streaming driver's."""
        rng = random.Random(seed)
        workers, steps = rng.randint(1, 4), rng.randint(3, 8)
        step_seconds, delay = rng.choice([0.05, 0.2]), rng.choice([0.001, 0.02, 0.08])
        span = steps * (step_seconds + 3 * delay) + 14 * delay

        def length():
            return rng.choice([0.1, 0.9, 1.5, 2.5]) * FAILURE_TIMEOUT * rng.uniform(0.7, 1.3)

        faults, at = [], 0.0
        for _ in range(rng.randint(1, 5)):
            at += rng.uniform(0, span / 2) + rng.choice([0, 0, FAILURE_TIMEOUT * rng.random()])
            kind = rng.choice(["cut", "partition", "freeze", "kill", "kill"])
            rank = rng.choice([None, rng.randrange(workers)])
            faults.append(Fault(at, kind, rank, length() / (3 if kind == "kill" else 1)))
            if kind == "kill" and rank is None and rng.random() < 0.6:
                # A worker that misses the recovery, perhaps with the most advanced copy.
                late = Fault(
                    at + delay * rng.random(), "partition", rng.randrange(workers), length()
                )
                faults.append(late)
        return cls(
            seed=seed,
            mode=rng.choice(MODES if seed >= 0 else ["streaming", "exact streaming"]),
            workers=workers,
            steps=steps,
            step_seconds=step_seconds,
            buffer_bytes=rng.choice([2 << 10, 8 << 10, 1 << 20]),
            checkpoint_every=rng.choice([1, 60]),
            delay=delay,
            bandwidth=rng.choice([1e5, 1e9]),
            faults=tuple(faults),
            master_dies_for_good_at=rng.uniform(0, span) if rng.random() < 0.04 else None,
        )
