"""Time and bytes on the Fashion workload. Methods take turns, and each figure is a median."""

from argparse import Namespace
from statistics import median

from benchmarks.ddp.job import Job, Outcome
from benchmarks.ddp.methods import ALONE, DDP, POWERSGD, Method
from benchmarks.ddp.workloads import Fashion
from benchmarks.harness import header, line, sized


def slow_link(options: Namespace) -> None:
    for link in options.links:
        _compare(options, options.methods or [options.driver, DDP, POWERSGD, ALONE], link)


def unshaped(options: Namespace) -> None:
    _compare(options, options.methods or [options.driver, DDP, ALONE], "unshaped")


def straggler(options: Namespace) -> None:
    """Where workers share cores, the sleeper costs the others CPU even with no communication."""
    link, others, steps = options.links[0], Fashion().workers - 1, sized(210, 6)
    header(link, f"{others} workers", "With a sleeper too", "Ratio")
    for method in options.methods or [options.driver, ALONE]:
        rates = []
        for seed in options.seeds:
            without = Job(method, Fashion(workers=others, seed=seed), link, steps)
            with_one = Job(method, Fashion(seed=seed), link, steps, sleeper=0.1)
            runs = map(options.results.outcome, (without, with_one))
            rates.append([1 / max(w.seconds_a_step for w in r.workers[:others]) for r in runs])
        before, after = map(median, zip(*rates, strict=True))
        line(method, f"{before:.1f} steps/s", f"{after:.1f} steps/s", f"{after / before:.2f}")


def master_traffic(options: Namespace) -> None:
    workers = sized(16, 2)
    jobs = [
        Job(options.driver, Fashion(workers=workers, seed=s), "unshaped") for s in options.seeds
    ]
    outcomes = [options.results.outcome(job) for job in jobs]
    # Every byte at a worker's interface also crosses the master's.
    a_step = median(sum(w.bytes_a_step for w in outcome.workers) for outcome in outcomes)
    header(f"Unshaped, {workers} workers", options.driver)
    line("ms a step", f"{1e3 * _median(outcomes, 'seconds_a_step'):.0f}")
    line("KB a step at a worker, both ways", f"{a_step / workers / 1e3:.1f}")
    line("KB a step at the master, both ways", f"{a_step / 1e3:.0f}")
    line("MB at the master, whole run", f"{median(o.master_bytes for o in outcomes) / 1e6:.0f}")


def _compare(options: Namespace, methods: list[Method], link: str) -> None:
    methods = methods if ALONE in methods else [*methods, ALONE]
    rounds = [
        [options.results.timed(method, Fashion(seed=seed), link) for method in methods]
        for seed in options.seeds
    ]
    runs = list(zip(*rounds, strict=True))
    floor = _median(runs[methods.index(ALONE)], "seconds_a_step")
    columns = "ms a step", "Each run", "Times no communication", "KB a step, both ways"
    header(f"Fashion, {link}", *columns, "Whole run")
    for method, outcomes in zip(methods, runs, strict=True):
        seconds, traffic = _median(outcomes, "seconds_a_step"), _median(outcomes, "bytes_a_step")
        each = ", ".join(f"{1e3 * outcome.worst('seconds_a_step'):.1f}" for outcome in outcomes)
        whole = f"{_median(outcomes, 'seconds'):.1f} s, {_median(outcomes, 'bytes') / 1e6:.1f} MB"
        cells = f"{1e3 * seconds:.1f}", each, f"{seconds / floor:.2f}", f"{traffic / 1e3:,.1f}"
        line(method, *cells, "" if method.timed_steps else whole)


def _median(outcomes: list[Outcome], figure: str) -> float:
    return median(outcome.worst(figure) for outcome in outcomes)
