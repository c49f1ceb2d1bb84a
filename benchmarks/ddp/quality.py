"""What the trained model is worth, beside DDP's."""

from argparse import Namespace
from dataclasses import replace
from statistics import mean

from benchmarks.ddp.job import Job
from benchmarks.ddp.methods import DDP
from benchmarks.ddp.results import HOW_PEERS_RUN
from benchmarks.ddp.workloads import Fashion, LanguageModel
from benchmarks.harness import header, line, sized

CASES = {
    f"{network}-{workers}-{rule}": Fashion(network, rule, sized(workers, 2))
    for network, workers in [("mlp", 4), ("mlp", 16), ("cnn", 4)]
    for rule in ("adam", "sgd")
}


def accuracy(options: Namespace) -> None:
    header("Case", "Method", "Accuracy", "Seeds", "Against DDP")
    for case in options.cases:
        workloads = [replace(CASES[case], seed=seed) for seed in options.seeds]
        theirs = mean(options.results.scored(DDP, workload).score for workload in workloads)
        for method in options.methods or [DDP, options.driver]:
            if method.timed_steps:
                outcomes = [options.results.scored(method, each) for each in workloads]
            else:  # on a link, so that the row `slow` can use the same runs
                outcomes = [options.results.whole(method, w, options.links[0]) for w in workloads]
            scores = [outcome.score for outcome in outcomes]
            line(case, method, *cells(scores), f"{mean(scores) - theirs:+.2f}")


def wild_worker(options: Namespace) -> None:
    header("Fashion, Adam", "Workers", "Accuracy", "Seeds")
    cases = [("3", 3, 1), ("4, one at 1,000 times the rate", 4, 1000)]
    for method in options.methods or [options.driver]:
        for name, workers, wildness in sized(cases, cases[1:]):
            workloads = (Fashion(workers=workers, seed=seed) for seed in options.seeds)
            jobs = (Job(method, workload, wildness=wildness) for workload in workloads)
            line(method, name, *cells([options.results.outcome(job).score for job in jobs]))


def cells(scores: list[float], digits: int = 2) -> tuple[str, str]:
    return f"{mean(scores):.{digits}f}", ", ".join(f"{score:.{digits}f}" for score in scores)


def language_model(options: Namespace) -> None:
    workloads, results = [LanguageModel(seed=seed) for seed in options.seeds], options.results
    first = LanguageModel()
    before = results.kept(f"untrained {first}", "peer's score", lambda: first.score(first.model()))
    theirs = mean(results.scored(DDP, workload).score for workload in workloads)
    columns = "s a step", "s in all", "MB a step", "MB in all"
    header("Unshaped", "Held-out loss", "Seeds", "Against DDP", *columns)
    line("before training", f"{before:.4f}", *[""] * 6)
    for method in options.methods or [DDP, options.driver]:
        outcomes = [results.whole(method, workload, "unshaped") for workload in workloads]
        losses = [outcome.score for outcome in outcomes]
        step, seconds, step_bytes, all_bytes = (
            mean(outcome.worst(figure) for outcome in outcomes)
            for figure in ("seconds_a_step", "seconds", "bytes_a_step", "bytes")
        )
        times = f"{step:.2f}", f"{seconds:.0f}"
        traffic = f"{step_bytes / 1e6:.2f}", f"{all_bytes / 1e6:,.0f}"
        line(method, *cells(losses, 4), f"{mean(losses) / theirs - 1:+.2%}", *times, *traffic)
    print(f"\n{HOW_PEERS_RUN}")
