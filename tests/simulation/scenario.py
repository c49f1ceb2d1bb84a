"""What a seed stands for: a job, a network, and what goes wrong when."""

import random
from dataclasses import dataclass, field, replace

FAILURE_TIMEOUT = 2.0
REJOIN_TIMEOUT = 40.0
MOST_STEPS = 48
WILD = 1024.0
"""A step size. Honest ones are from a quarter to 2."""
MASTER, OBSERVER, EVERYONE = "master", "observer", "everyone"

DRIVERS = {
    "streaming": {"streaming": {}},
    "sharing": {"gradient_sharing": {}},
    "averaging": {"averaging": {}},
    "exact streaming": {"streaming": {"bits": 32}},
    "exact sharing": {"gradient_sharing": {"compression": "none", "scale": "sum"}},
    "fixed threshold": {"gradient_sharing": {"threshold": 1, "scale": "sum"}},
    "quick averaging": {"averaging": {"frequency": 2, "round_timeout": 1}},
    "tables": {"tests.simulation.tables:Marker": {}},
}
_MODE_ODDS = (5, 3, 1, 2, 3, 1, 3, 2)
_FAULT_ODDS = {
    "cut": 3,
    "partition": 3,
    "freeze": 3,
    "slow link": 2,
    "full disk": 2,
    "kill": 6,
    "lost disk": 1.5,
    "stop": 3,
    "power cut": 1.5,
}
_RESTARTS = ("kill", "lost disk", "stop", "power cut")


@dataclass(frozen=True)
class Ranges:
    """What a job is drawn from."""

    workers: tuple[int, ...] = (1, 2, 2, 3, 3, 4)
    delays: tuple[float, ...] = (0.001, 0.02, 0.08)
    streamed_steps: tuple[int, int] = (3, 7)


@dataclass(frozen=True)
class Fault:
    at: float
    kind: str
    host: str
    lasts: float
    """Until it heals, or its processes are started again."""
    other: str | None = None
    """If it strikes only one of the host's links, the far end."""
    is_reported: bool = False
    """Whether a launcher tells the master of a worker's end, perhaps before its relay does."""


@dataclass(frozen=True)
class Relay:
    number: int
    parent: str = MASTER
    follows_the_log: bool = True
    """It does not if its job file names no built-in driver."""
    starts_at: float = 0.0

    @property
    def host(self):
        return f"relay-{self.number}"


@dataclass(frozen=True)
class Script:
    """What one rank does. Ranks beyond the job's `workers` are guests."""

    rank: int
    steps: int
    step_seconds: float
    step_size: float = 1.0
    ending: str = "finish"
    starts_at: float = 0.0

    @property
    def host(self):
        return f"worker-{self.rank}"


@dataclass(frozen=True)
class Scenario:
    seed: int
    mode: str
    workers: int
    scripts: tuple[Script, ...]
    faults: tuple[Fault, ...] = ()
    shards: int = 0
    blocks: int = 2
    """The model's size. Under streaming, each block is a fragment."""
    buffer_bytes: int = 1 << 20
    checkpoint_every: float = 60
    delay: float = 0.001
    bandwidth: float = 1e9
    observer_starts_at: float | None = None
    relays: tuple[Relay, ...] = ()
    dials: dict[str, str] = field(default_factory=dict)
    """By host, the relay that it is behind, or the master."""

    @property
    def driver(self):
        return next(iter(DRIVERS[self.mode]))

    @property
    def has_an_idler(self):
        """Whether one worker does all the work, beside one that takes an empty step."""
        work = [(bool(script.steps), bool(script.step_size)) for script in self.scripts]
        return work == [(True, True), (True, False)]

    def relays_above(self, host):
        """Nearest first."""
        parent = self.dials.get(host, MASTER)
        return [] if parent == MASTER else [parent, *self.relays_above(parent)]

    def rank_with(self, step_size):
        return next((s.rank for s in self.scripts if s.step_size == step_size), None)

    @property
    def wild_rank(self):
        return self.rank_with(WILD)

    def opens_with(self, kind, host=None):
        """Whether its first fault is such a one, and comes in the middle of training."""
        fault, script = self.faults[0], self.scripts[0]
        steps = (fault.at - 12 * self.delay - 0.1) / script.step_seconds
        return fault.kind == kind and host in (None, fault.host) and 1 < steps < script.steps

    def has(self, kind, host=None, lasting=0):
        faults = (fault for fault in self.faults if fault.lasts >= lasting)
        return any(fault.kind == kind and host in (None, fault.host) for fault in faults)

    @classmethod
    def of(cls, seed):
        rng = random.Random(seed)
        (mode,) = rng.choices(list(DRIVERS), _MODE_ODDS)
        return cls.drawn(rng, seed, mode, Ranges())

    @classmethod
    def drawn(cls, rng, seed, mode, ranges):
        workers, delay = rng.choice(ranges.workers), rng.choice(ranges.delays)
        steps, seconds = _steps(rng, mode, ranges.streamed_steps), rng.choice([0.3, 1.2])
        usual = Script(0, steps, seconds / steps)
        span = seconds + 3 * delay * min(steps, 8) + 14 * delay
        scripts = [_varied(rng, replace(usual, rank=rank)) for rank in range(workers)]
        # With a fixed threshold the guard judges only residuals, and most steps here leave none.
        if workers >= 3 and mode not in ("tables", "fixed threshold") and seed % 7 == 0:
            scripts[seed % 3] = replace(scripts[seed % 3], step_size=WILD)
        if rng.random() < 0.15:
            guest = replace(usual, rank=workers, starts_at=rng.uniform(0.3, 1) * span)
            scripts.append(
                replace(guest, ending=rng.choice(["finish", "leave", "ctrl-c", "crash"]))
            )
        hosts = [script.host for script in scripts]
        shards = rng.randint(1, 3) if mode == "tables" else 0
        hosts += [f"shard-{index}" for index in range(shards)]
        has_observer = mode != "tables" and rng.random() < 0.12
        faults = tuple(_faults(rng, hosts + [OBSERVER] * has_observer, span, delay))
        kinds = {fault.kind for fault in faults}
        # Both cost time, so they are kept for the jobs in which they matter.
        largest = 32 if "slow link" in kinds else 4
        shortest_period = span / 3 + (0.05 if shards or "power cut" in kinds else 0.8)
        return cls(
            seed=seed,
            mode=mode,
            workers=workers,
            scripts=tuple(scripts),
            faults=faults,
            shards=shards,
            blocks=rng.choice([1, 2, largest]),
            buffer_bytes=rng.choice([2 << 10, 8 << 10, 1 << 20]),
            checkpoint_every=rng.choice([shortest_period, shortest_period, 60]),
            delay=delay,
            bandwidth=rng.choice([1e5, 1e9]),
            observer_starts_at=rng.uniform(0, span) if has_observer else None,
        )


def _steps(rng, mode, streamed_steps):
    """Averaging's rounds have 20 steps by default, and it drops what is 10 rounds late.

    Gradient sharing warms up for 30 steps.
    """
    if mode == "averaging":
        return rng.randint(21, MOST_STEPS)
    if mode.endswith("streaming"):
        return rng.randint(*streamed_steps)
    is_long = mode in ("sharing", "quick averaging") and rng.random() < 0.08
    return 36 if is_long else rng.randint(3, 7)


def _varied(rng, script):
    """Honest workers differ: in their data, their speed, and how long they stay."""
    fewer = rng.randint(1, script.steps)
    return rng.choices(
        [
            script,
            replace(script, steps=fewer),
            replace(script, steps=fewer, ending="leave"),
            replace(script, step_seconds=3 * script.step_seconds),
            replace(script, step_size=rng.choice([0.25, 2.0])),
            replace(script, steps=rng.randint(0, 1), step_size=0.0) if script.rank else script,
        ],
        [12, 1, 2, 1, 2, 2],
    )[0]


def any_fault(rng, at, host):
    odds = _FAULT_ODDS | {"power cut": 0, "full disk": 0.2, "lost disk": 0.2, "partition": 6}
    (kind,) = rng.choices(list(odds), odds.values())
    return Fault(at, kind, host, _length(rng) / (rng.choice([1, 3]) if kind in _RESTARTS else 1))


def _length(rng):
    return rng.choice([0.1, 0.9, 1.5, 2.5]) * FAILURE_TIMEOUT * rng.uniform(0.7, 1.3)


def _faults(rng, hosts, span, delay):
    at = 0.0
    for _ in range(rng.randint(1, 5)):
        at += rng.uniform(0, span / 2) + rng.choice([0, 0, FAILURE_TIMEOUT * rng.random()])
        (kind,) = rng.choices(list(_FAULT_ODDS), _FAULT_ODDS.values())
        host, is_restart = rng.choice([MASTER, rng.choice(hosts)]), kind in _RESTARTS
        if kind == "power cut" or (kind == "stop" and ("shard-0" in hosts or rng.random() < 0.6)):
            host = EVERYONE
        yield Fault(at, kind, host, _length(rng) / (3 if is_restart else 1))
        if is_restart and host == MASTER and rng.random() < 0.6:
            # A worker that misses the recovery, perhaps with the most advanced copy.
            yield Fault(at + delay * rng.random(), "partition", rng.choice(hosts), _length(rng))
    if rng.random() < 0.03:
        yield Fault(rng.uniform(0, span), "death", MASTER, 0)
