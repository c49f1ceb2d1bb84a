"""Held-out loss against wall time on the Letters workload."""

from argparse import Namespace

from benchmarks.ddp.letters import compressing_peers
from benchmarks.ddp.methods import ALONE, DDP, Voidps
from benchmarks.ddp.results import HOW_PEERS_RUN
from benchmarks.ddp.workloads import Letters
from benchmarks.harness import header, line, require

_COLOURS = ["#0072b2", "#56b4e9", "#e69f00", "#009e73", "#d55e00", "#888888", "#cc79a7"]


def plot(options: Namespace) -> None:
    require("matplotlib")
    from matplotlib.figure import Figure

    workload, link = Letters(), options.links[0]
    figure = Figure(figsize=(8, 4.2), layout="constrained")
    axes, ends = figure.subplots(), []
    axes.set_prop_cycle(color=_COLOURS)
    ours = [options.driver, Voidps("gradient_sharing")]
    methods = options.methods or [*ours, *compressing_peers(), DDP, ALONE]
    header(link, "Seconds", "Loss")
    for method in methods:
        curve = options.results.whole(method, workload, link, curve=True).workers[0].curve
        _, seconds, scores = zip(*curve, strict=True)
        name = f"voidps {method}" if isinstance(method, Voidps) else method
        label = f"{name}: {scores[-1]:.3f} after {seconds[-1]:.0f} s"
        axes.plot(seconds, scores, label=label, marker="o", markevery=[-1])
        ends.append(scores[-1])
        line(method, f"{seconds[-1]:.1f}", f"{scores[-1]:.4f}")
    rate = link.replace("mbit", " Mbit/s")
    axes.set(
        title=f"Letters: {workload.workers} workers, {workload.steps:,} steps each, at {rate}",
        xlabel="Seconds",
        ylabel="Held-out loss",
        xlim=(0, None),
        ylim=(min(ends) - 0.05, min(ends) + 0.9),
    )
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.legend(loc="upper right", frameon=False)
    figure.savefig(options.picture, dpi=130)
    print(f"\n{HOW_PEERS_RUN}\nwrote {options.picture}")
