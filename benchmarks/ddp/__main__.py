"""voidps beside DistributedDataParallel, PowerSGD and torchft. Rows with a network need root.

A method is `ddp`, `powersgd`, `torchft`, `alone` or a voidps driver, with settings after commas:

    python -m benchmarks.ddp share --methods streaming,frequency=2 torchft,sync_every=40,lr=0.5
"""

from argparse import Namespace

from ruamel.yaml import YAML

from benchmarks import harness
from benchmarks.ddp import faults, letters, plot, quality, results, rounds, sites, speed
from benchmarks.ddp.diloco import DiLoCo
from benchmarks.ddp.methods import Alone, Ddp, Method, PowerSgd, Voidps
from benchmarks.ddp.workloads import Letters
from benchmarks.harness import sized

PEERS = {"ddp": Ddp, "powersgd": PowerSgd, "torchft": DiLoCo, "alone": Alone}
ROWS = {
    "start": lambda options: print(f"a first, tiny job: {options.driver.cold_start():.1f} s"),
    "scores": letters.scores,
    "share": letters.share,
    "time-to-loss": letters.time_to_loss,
    "delayed": letters.delayed,
    "sites": sites.two_sites,
    "rounds": rounds.bytes_a_round,
    "slow": speed.slow_link,
    "unshaped": speed.unshaped,
    "straggler": speed.straggler,
    "master": speed.master_traffic,
    "accuracy": quality.accuracy,
    "wild": quality.wild_worker,
    "language": quality.language_model,
    "faults": faults.kills,
    "plot": plot.plot,
}


def method(text: str) -> Method:
    name, *pairs = text.split(",")
    settings = {key: YAML(typ="safe").load(value) for key, value in (p.split("=") for p in pairs)}
    return PEERS[name](**settings) if name in PEERS else Voidps(name, settings)


def with_results(options: Namespace) -> Namespace:
    options.results = results.Results(options.reuse)
    return options


def main() -> None:
    parser = harness.parser(__doc__)
    add = parser.add_argument
    add("--driver", type=method, default="streaming", help="the method that is voidps")
    add("--methods", type=method, nargs="+", help="in place of a row's own")
    add("--seeds", type=int, nargs="+", default=sized([0, 1, 2], [0]), help="one run for each")
    add("--links", nargs="+", default=["100mbit"], help="rates for tc, unshaped or loopback")
    cases = sized(list(quality.CASES), ["mlp-4-adam", "cnn-4-sgd"])
    add("--cases", nargs="+", choices=quality.CASES, default=cases, help="of the row accuracy")
    add("--workers", type=int, help="on Letters; 4, or 8 in the rows delayed and sites")
    layouts = list(sites.LAYOUTS)
    add(
        "--layouts",
        nargs="+",
        choices=layouts,
        default=sized(layouts, layouts[:1]),
        help="of sites",
    )
    add("--width", type=int, default=Letters.width, help="of the transformer of Letters")
    add("--steps", type=int, default=Letters.steps, help="for each worker, on Letters")
    add("--stretch", type=int, nargs="+", help="the steps that the row time-to-loss tries")
    add("--picture", default="docs/benchmarks/letters.png", help="where the row plot writes")
    add("--reuse", choices=results.REUSE, default="none", help=f"what to take from {results.FILE}")
    harness.run_rows(parser, ROWS, with_results)


if __name__ == "__main__":
    main()
