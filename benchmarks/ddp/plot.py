"""Accuracy against wall time on the slow link."""

from collections.abc import Collection
from pathlib import Path

from benchmarks.ddp.job import ALONE, DDP, POWERSGD, VOIDPS, Job, run
from benchmarks.ddp.results import header, kept, row
from benchmarks.ddp.speed import SLOW
from benchmarks.ddp.workloads import Fashion

PICTURE = Path("docs/benchmarks/accuracy.png")
_COLOURS = {VOIDPS: "#0072b2", POWERSGD: "#e69f00", DDP: "#d55e00", ALONE: "#888888"}
_DDP_STEPS = 80  # which take about as long as PowerSGD's whole run


def plot(reuse: Collection[str]) -> None:
    workload, curves = Fashion(), {}
    header(["100 Mbit/s", "Steps", "Seconds", "Accuracy"])
    for method in _COLOURS:
        steps, every = (_DDP_STEPS, 5) if method == DDP else (workload.steps, 26)
        job = Job(method, workload, SLOW, steps, keep_every=every)
        curves[method] = kept(
            f"curve {job}", lambda job=job: run(job).workers[0].curve, reuse=method in reuse
        )
        seconds, score = curves[method][-1]
        row(method, steps, f"{seconds:.1f}", f"{score:.2f}")
    final = kept(f"{DDP} {workload}", lambda: run(Job(DDP, workload)).score, reuse=True)
    _draw(curves, final, workload.steps)


def _draw(curves: dict[str, list[tuple[float, float]]], ddp_final: float, steps: int) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4.2), layout="constrained")
    axes = figure.subplots()
    for method, curve in curves.items():
        label = f"DDP (its first {_DDP_STEPS} steps)" if method == DDP else method
        whole_run = {} if method == DDP else {"marker": "o", "markevery": [-1]}
        axes.plot(*zip(*curve, strict=True), color=_COLOURS[method], label=label, **whole_run)
    ends = f"DDP after all {steps} steps"
    axes.axhline(ddp_final, color=_COLOURS[DDP], linestyle=":", label=ends)
    axes.set(
        title="Fashion-MNIST, 4 workers, 100 Mbit/s each way; a dot marks the end of a run",
        xlabel="Seconds, joining and the closing exchange included",
        ylabel="Test accuracy (%)",
        xlim=(0, None),
        ylim=(60, 90),
    )
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(PICTURE, dpi=130)
