"""voidps beside PyTorch's DistributedDataParallel. Rows with a network need root.

A method is `ddp`, `powersgd`, `alone` or a voidps driver, with any settings after commas:

    python -m benchmarks.ddp slow --methods gradient_sharing,density=0.01 powersgd,rank=1
"""

from argparse import Namespace

from ruamel.yaml import YAML

from benchmarks import harness
from benchmarks.ddp import faults, plot, quality, results, speed
from benchmarks.ddp.methods import Alone, Ddp, Method, PowerSgd, Voidps
from benchmarks.harness import sized

PEERS = {"ddp": Ddp, "powersgd": PowerSgd, "alone": Alone}
ROWS = {
    "start": lambda options: print(f"a first, tiny job: {options.driver.cold_start():.1f} s"),
    "slow": speed.slow_link,
    "unshaped": speed.unshaped,
    "straggler": speed.straggler,
    "master": speed.master_traffic,
    "accuracy": quality.accuracy,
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
    add("--driver", type=method, default="gradient_sharing", help="the method that is voidps")
    add("--methods", type=method, nargs="+", help="in place of a row's own")
    add("--seeds", type=int, nargs="+", default=sized([0, 1, 2], [0]), help="one run for each")
    add("--links", nargs="+", default=["100mbit"], help="rates for tc, unshaped or loopback")
    cases = sized(list(quality.CASES), ["mlp-4-adam", "cnn-4-sgd"])
    add("--cases", nargs="+", choices=quality.CASES, default=cases, help="of the row accuracy")
    add("--picture", default="docs/benchmarks/accuracy.png", help="where the row plot writes")
    add("--reuse", choices=results.REUSE, default="none", help=f"what to take from {results.FILE}")
    harness.run_rows(parser, ROWS, with_results)


if __name__ == "__main__":
    main()
