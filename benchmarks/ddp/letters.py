"""What sharing is worth on the Letters workload, where one worker alone stays far behind DDP."""

from argparse import Namespace
from collections.abc import Iterable
from dataclasses import replace
from statistics import mean, median, mode

from benchmarks.ddp.diloco import DiLoCo
from benchmarks.ddp.job import WARM_UP, Outcome
from benchmarks.ddp.methods import ALONE, DDP, POWERSGD, Method, Voidps
from benchmarks.ddp.quality import cells
from benchmarks.ddp.results import HOW_PEERS_RUN
from benchmarks.ddp.workloads import Letters
from benchmarks.harness import Unavailable, header, line, sized

DELAY = sized(0.15, 0.01)
STRETCHES = sized([1.2, 1.4, 1.7, 2, 2.5, 3], [1.5])
PACE = "Frequency", "Lateness", "Limited by"


def scores(options: Namespace) -> None:
    """The peers' losses and no times, so a busy machine will do. Other rows can reuse them."""
    header("Letters", "Loss", "Seeds")
    for method in options.methods or [ALONE, DDP, *compressing_peers()]:
        losses = [_loss(options, method, workload) for workload in workloads_of(options)]
        line(method, *cells(losses, 4))


def share(options: Namespace) -> None:
    """The share of the gap that each method closes, and what a step of it costs."""
    every_other_step = Voidps(options.driver.driver, options.driver.options | {"frequency": 2})
    ours = [options.driver, every_other_step, Voidps("gradient_sharing")]
    methods = options.methods or [*ours, *compressing_peers(), DDP]
    workloads = workloads_of(options)
    parameters = sum(parameter.numel() for parameter in workloads[0].model().parameters())
    for link in options.links:
        costs = "ms a step", "Times no communication", "Bits a parameter and step, both ways"
        header(_title(workloads, link), "Loss", "Seeds", "Share", "Seeds", *costs, *PACE)
        for method in methods:
            outcomes, floors = [], []
            for workload in workloads:
                outcomes.append(_whole(options, method, workload, link))
                floors.append(options.results.timed(ALONE, workload, link))
            seconds, floor = (_median(runs, "seconds_a_step") for runs in (outcomes, floors))
            bits = 8 * _median(outcomes, "bytes_a_step") / parameters
            costs = f"{1e3 * seconds:.1f}", f"{seconds / floor:.2f}", f"{bits:.2f}"
            line(method, *quality(options, workloads, outcomes), *costs, *pace(outcomes))
        alone = cells([_loss(options, ALONE, workload) for workload in workloads], 4)
        line(ALONE, *alone, "0%", "", f"{1e3 * floor:.1f}", "1.00", "0", *[""] * len(PACE))
    print(f"\n{HOW_PEERS_RUN}")


def time_to_loss(options: Namespace) -> None:
    """Stretch each method's schedule until it ends at DDP's loss, and compare the wall times."""
    workloads = workloads_of(options)
    lengths = options.stretch or [round(workloads[0].steps * factor) for factor in STRETCHES]
    for link in options.links:
        theirs = [_whole(options, DDP, workload, link) for workload in workloads]
        columns = "Steps", "Loss", "Seeds", "Reaches DDP's", "Seconds", "Times sooner"
        header(_title(workloads, link), *columns, *PACE)
        goal, limit = [each.score for each in theirs], _median(theirs, "seconds")
        line(DDP, workloads[0].steps, *cells(goal, 4), "", f"{limit:.1f}", "1.0", *pace([]))
        for method in options.methods or [options.driver]:
            for steps in lengths:
                outcomes = []
                for workload in workloads:
                    outcomes.append(_whole(options, method, replace(workload, steps=steps), link))
                    losses = [outcome.score for outcome in outcomes]
                    reaches = mean(losses) <= mean(goal[: len(losses)])
                    if not reaches and steps != lengths[-1]:
                        break  # a longer schedule is a better use of the time than more seeds
                seconds = _median(outcomes, "seconds")
                times = f"{seconds:.1f}", f"{limit / seconds:.1f}"
                verdict = "yes" if reaches else "no"
                line(method, steps, *cells(losses, 4), verdict, *times, *pace(outcomes))
                if reaches:
                    break
    print(f"\n{HOW_PEERS_RUN}")


def delayed(options: Namespace) -> None:
    """Workers that are far from their master.

    Waiting is `seconds_waiting` in `server.stats` over the wall time of the same steps.
    """
    workloads, link = workloads_of(options, workers=sized(8, 2)), options.links[0]
    title = f"{_title(workloads, link)}, {1e3 * DELAY:.0f} ms each way"
    waiting = "Time spent waiting", "By the worst worker"
    header(title, "Loss", "Seeds", "Share", "Seeds", "ms a step", *waiting, *PACE)
    for method in options.methods or [options.driver]:
        if not isinstance(method, Voidps):
            raise Unavailable(f"only the links to a voidps master can be delayed, not {method}'s")
        far = replace(method, delay=DELAY)
        outcomes = [_whole(options, far, workload, link) for workload in workloads]
        shares = [
            (each.last_stats["seconds_waiting"] - each.first_stats["seconds_waiting"])
            / (each.seconds_a_step * (workloads[0].steps - WARM_UP))
            for outcome in outcomes
            for each in outcome.workers
            if "seconds_waiting" in each.last_stats
        ]
        waiting = (f"{mean(shares):.1%}", f"{max(shares):.1%}") if shares else ("not counted", "")
        step = f"{1e3 * _median(outcomes, 'seconds_a_step'):.1f}"
        line(method, *quality(options, workloads, outcomes), step, *waiting, *pace(outcomes))


def compressing_peers() -> list[Method]:
    try:
        DiLoCo().prepare()
    except Unavailable as reason:
        print(f"without torchft: {reason}")
        return [POWERSGD]
    return [POWERSGD, DiLoCo()]


def workloads_of(options: Namespace, workers: int = Letters.workers) -> list[Letters]:
    size = options.workers or workers, options.width, options.steps
    return [Letters(*size, seed) for seed in options.seeds]


def _title(workloads: list[Letters], link: str) -> str:
    return f"Letters, {workloads[0].workers} workers, width {workloads[0].width}, {link}"


def _is_plotted(workload: Letters) -> bool:
    return workload == Letters()


def _whole(options: Namespace, method: Method, workload: Letters, link: str) -> Outcome:
    return options.results.whole(method, workload, link, curve=_is_plotted(workload))


def _loss(options: Namespace, method: Method, workload: Letters) -> float:
    if method == ALONE:  # rank 0 has the same batches among any number of workers
        workload = replace(workload, workers=Letters.workers)
    return options.results.scored(method, workload, curve=_is_plotted(workload)).score


def quality(options: Namespace, workloads: list[Letters], outcomes: list[Outcome]) -> list[str]:
    """The loss and the share of the gap, each as a mean and by seed."""
    shares = []
    for workload, outcome in zip(workloads, outcomes, strict=True):
        alone, ddp = (_loss(options, method, workload) for method in (ALONE, DDP))
        shares.append((alone - outcome.score) / (alone - ddp))
    losses = cells([outcome.score for outcome in outcomes], 4)
    return [*losses, f"{mean(shares):.1%}", ", ".join(f"{each:.0%}" for each in shares)]


def pace(outcomes: Iterable[Outcome]) -> list[str]:
    """What the workers of the streaming driver said after their last steps."""
    stats = [worker.last_stats for outcome in outcomes for worker in outcome.workers]

    def typical(key: str) -> str:
        values = [each[key] for each in stats if each.get(key) is not None]
        if not values:
            return ""
        return mode(values) if isinstance(values[0], str) else f"{median(values):.3g}"

    return [typical(key) for key in ("frequency", "lateness", "limited_by")]


def _median(outcomes: list[Outcome], figure: str) -> float:
    return median(outcome.worst(figure) for outcome in outcomes)
