"""What slow links cost. Both rows need root."""

from benchmarks import harness
from benchmarks.links.large_model import large_model
from benchmarks.links.slow_worker import slow_worker

DRIVERS = ("streaming", "gradient_sharing", "averaging")

if __name__ == "__main__":
    parser = harness.parser(__doc__)
    parser.add_argument("--drivers", nargs="+", choices=DRIVERS, metavar="DRIVER")
    rows = {
        "slow-worker": lambda options: slow_worker(
            options.drivers or DRIVERS[: harness.sized(3, 1)]
        ),
        "large-model": lambda options: large_model(options.drivers or DRIVERS[:1]),
    }
    harness.run_rows(parser, rows)
