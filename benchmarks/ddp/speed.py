"""Time and bytes on the Fashion workload. Methods take turns, and each figure is a median."""

from dataclasses import replace
from statistics import median

from benchmarks.ddp.job import ALONE, DDP, POWERSGD, VOIDPS, Job, Outcome, run
from benchmarks.ddp.results import header, kept, row, verdict
from benchmarks.ddp.workloads import Fashion

SLOW = "100mbit"


def slow_link(repeats: int) -> None:
    # The peers' steps are all alike, so a part of their run stands for the whole.
    steps = {VOIDPS: None, DDP: 25, POWERSGD: 90, ALONE: 310}
    runs = _in_turn({name: Job(name, Fashion(), SLOW, n) for name, n in steps.items()}, repeats)
    seconds, traffic = _table(runs, "100 Mbit/s")
    header(["100 Mbit/s, 4 workers", "Measured", "Target", ""])
    _at_least("times as fast as DDP", seconds[DDP] / seconds[VOIDPS], 20)
    _at_least("times as fast as PowerSGD rank 4", seconds[POWERSGD] / seconds[VOIDPS], 2.5)
    overhead = seconds[VOIDPS] / seconds[ALONE]
    row("times no communication", f"{overhead:.2f}", "at most 1.4", verdict(overhead <= 1.4))
    _at_least("times fewer bytes a step than DDP", traffic[DDP] / traffic[VOIDPS], 750)
    whole = median(outcome.worst("bytes") for outcome in runs[VOIDPS])
    took = median(outcome.worst("seconds") for outcome in runs[VOIDPS])
    fewer = traffic[DDP] * Fashion().steps / whole
    print(f"\nwhole run: {whole / 1e6:.1f} MB a worker ({fewer:.0f} times fewer), {took:.1f} s")


def unshaped(repeats: int) -> None:
    steps = {VOIDPS: None, DDP: 110}
    jobs = {name: Job(name, Fashion(), "unshaped", n) for name, n in steps.items()}
    seconds, _ = _table(_in_turn(jobs, repeats), "Unshaped")
    header(["Unshaped, 4 workers", "Measured", "Target", ""])
    _at_least("times as fast as DDP", seconds[DDP] / seconds[VOIDPS], 1.4)


def straggler(repeats: int) -> None:
    """Where workers share cores, the sleeper costs the others CPU even with no communication."""
    header(["100 Mbit/s", "Three alone", "With a sleeper", "Ratio, at least 0.9", ""])
    for method in (VOIDPS, ALONE):
        jobs = {
            "three": Job(method, Fashion(workers=3), SLOW, 210),
            "four": Job(method, Fashion(), SLOW, 210, sleeper=0.1),
        }
        three, four = (
            median(1 / max(w.seconds_a_step for w in outcome.workers[:3]) for outcome in outcomes)
            for outcomes in _in_turn(jobs, repeats).values()
        )
        rates = f"{three:.1f} steps/s", f"{four:.1f} steps/s"
        row(method, *rates, f"{four / three:.2f}", verdict(four >= 0.9 * three))


def master_traffic(repeats: int) -> None:
    outcomes = [_run(Job(VOIDPS, Fashion(workers=16), "unshaped"), seed) for seed in range(repeats)]
    whole = median(outcome.master.bytes for outcome in outcomes)
    # Every byte at a worker's interface also crosses the master's.
    a_step = median(sum(w.bytes_a_step for w in outcome.workers) for outcome in outcomes)
    header(["Unshaped, 16 workers", "Measured"])
    row("ms a step", f"{1e3 * median(o.worst('seconds_a_step') for o in outcomes):.0f}")
    row("KB a step at a worker, both ways", f"{a_step / 16e3:.1f}")
    row("KB a step at the master, both ways", f"{a_step / 1e3:.0f}")
    row("MB at the master, whole run", f"{whole / 1e6:.0f}")


def _in_turn(jobs: dict[str, Job], repeats: int) -> dict[str, list[Outcome]]:
    rounds = [{name: _run(job, seed) for name, job in jobs.items()} for seed in range(repeats)]
    return {name: [outcomes[name] for outcomes in rounds] for name in jobs}


def _run(job: Job, seed: int) -> Outcome:
    """A whole run's accuracy is kept, where the accuracy row can reuse it."""
    job = replace(job, workload=replace(job.workload, seed=seed))
    outcome = run(job)
    if job.steps is None:
        kept(f"{job.method} {job.workload}", lambda: outcome.score, reuse=False)
    return outcome


def _table(runs: dict[str, list[Outcome]], link: str) -> tuple[dict[str, float], dict[str, float]]:
    header([link, "ms a step", "Each run", "KB a step, both ways"])
    seconds, traffic = {}, {}
    for name, outcomes in runs.items():
        times = [outcome.worst("seconds_a_step") for outcome in outcomes]
        seconds[name] = median(times)
        traffic[name] = median(outcome.worst("bytes_a_step") for outcome in outcomes)
        each = ", ".join(f"{1e3 * time:.1f}" for time in times)
        row(name, f"{1e3 * seconds[name]:.1f}", each, f"{traffic[name] / 1e3:,.1f}")
    return seconds, traffic


def _at_least(what: str, ratio: float, target: float) -> None:
    row(what, f"{ratio:.2f}", f"at least {target}", verdict(ratio >= target))
