"""What the trained model is worth, beside DDP's."""

from collections.abc import Collection
from statistics import mean

from benchmarks.ddp.job import DDP, VOIDPS, Job, run
from benchmarks.ddp.results import header, kept, row, verdict
from benchmarks.ddp.workloads import Fashion, LanguageModel

ALLOWANCES = {("mlp", 4): 0.5, ("mlp", 16): 1.0, ("cnn", 4): 1.0}
CASES = {
    f"{network}-{workers}-{rule}": (network, rule, workers)
    for network, workers in ALLOWANCES
    for rule in ("adam", "sgd")
}


def accuracy(cases: Collection[str], seeds: int, reuse: Collection[str]) -> None:
    header(["Case", "DDP", "Seeds", "voidps", "Seeds", "Difference", "Allowed", ""])
    for case in cases:
        network, rule, workers = CASES[case]
        workloads = [Fashion(network, rule, workers, seed) for seed in range(seeds)]
        theirs, ours = ([_score(m, w, reuse) for w in workloads] for m in (DDP, VOIDPS))
        gap, allowed = mean(ours) - mean(theirs), -ALLOWANCES[network, workers]
        row(case, *cells(theirs), *cells(ours), f"{gap:+.2f}", allowed, verdict(gap >= allowed))


def cells(scores: list[float]) -> tuple[str, str]:
    return f"{mean(scores):.2f}", ", ".join(f"{score:.2f}" for score in scores)


def language_model(reuse: Collection[str]) -> None:
    workload = LanguageModel()

    def measure(method: str) -> list[float]:
        outcome = run(Job(method, workload, "unshaped"))
        figures = ("seconds_a_step", "seconds", "bytes_a_step", "bytes")
        return [outcome.score, *map(outcome.worst, figures)]

    header(["Unshaped", "Held-out loss", "s a step", "s in all", "MB a step", "MB in all"])
    before = kept(f"untrained {workload}", lambda: workload.score(workload.model()), reuse=True)
    row("before training", f"{before:.4f}", *[""] * 4)
    losses = {}
    for method in (DDP, VOIDPS):
        figures = kept(f"{method} {workload}", lambda m=method: measure(m), reuse=method in reuse)
        losses[method], step, seconds, step_bytes, all_bytes = figures
        times = f"{step:.2f}", f"{seconds:.0f}"
        traffic = f"{step_bytes / 1e6:.2f}", f"{all_bytes / 1e6:,.0f}"
        row(method, f"{losses[method]:.4f}", *times, *traffic)
    excess = losses[VOIDPS] / losses[DDP] - 1
    print(f"\nloss {excess:+.2%} against DDP's, at most +2%: {verdict(excess <= 0.02)}")


def _score(method: str, workload: Fashion, reuse: Collection[str]) -> float:
    job = Job(method, workload)
    return kept(f"{method} {workload}", lambda: run(job).score, reuse=method in reuse)
