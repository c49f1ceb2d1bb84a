"""Accuracy against wall time on the Fashion workload."""

from argparse import Namespace

from benchmarks.ddp.methods import ALONE, DDP, POWERSGD
from benchmarks.ddp.results import HOW_PEERS_RUN
from benchmarks.ddp.workloads import Fashion
from benchmarks.harness import header, line, require

_COLOURS = ["#0072b2", "#e69f00", "#d55e00", "#888888", "#009e73", "#cc79a7", "#56b4e9"]


def plot(options: Namespace) -> None:
    require("matplotlib")
    from matplotlib.figure import Figure

    workload, link = Fashion(), options.links[0]
    figure = Figure(figsize=(8, 4.2), layout="constrained")
    axes, ends = figure.subplots(), []
    axes.set_prop_cycle(color=_COLOURS)
    header(link, "Seconds", "Accuracy")
    for method in options.methods or [options.driver, POWERSGD, DDP, ALONE]:
        curve = options.results.whole(method, workload, link, curve=True).workers[0].curve
        _, seconds, scores = zip(*curve, strict=True)
        label = f"{method}: {scores[-1]:.1f}% after {seconds[-1]:.0f} s"
        axes.plot(seconds, scores, label=label, marker="o", markevery=[-1])
        ends.append(seconds[-1])
        line(method, f"{seconds[-1]:.1f}", f"{scores[-1]:.2f}")
    axes.set(
        title=f"Fashion-MNIST, {workload.workers} workers, {link}/s; a dot marks the end of a run",
        xlabel="Seconds",
        ylabel="Test accuracy (%)",
        xlim=(0, 4 * min(ends)),
        ylim=(60, 90),
    )
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(options.picture, dpi=130)
    print(f"\n{HOW_PEERS_RUN}\nwrote {options.picture}")
