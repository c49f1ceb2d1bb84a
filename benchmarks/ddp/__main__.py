"""voidps beside PyTorch's DistributedDataParallel. Rows with a network need root."""

import argparse

from benchmarks.ddp import faults, plot, quality, speed
from benchmarks.ddp.job import ALONE, DDP, POWERSGD, VOIDPS, compile_kernels
from benchmarks.ddp.results import KEPT

REUSE = {"none": (), "peers": (DDP, POWERSGD, ALONE), "all": (DDP, POWERSGD, ALONE, VOIDPS)}
ROWS = {
    "slow": lambda options: speed.slow_link(options.repeats),
    "unshaped": lambda options: speed.unshaped(options.repeats),
    "straggler": lambda options: speed.straggler(options.repeats),
    "master": lambda options: speed.master_traffic(options.repeats),
    "accuracy": lambda options: quality.accuracy(
        options.cases, options.repeats, REUSE[options.reuse]
    ),
    "language": lambda options: quality.language_model(REUSE[options.reuse]),
    "faults": lambda options: faults.kills(options.repeats, REUSE[options.reuse]),
    "plot": lambda options: plot.plot(REUSE[options.reuse]),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.ddp", description=__doc__)
    parser.add_argument("rows", nargs="+", choices=ROWS)
    parser.add_argument("--repeats", type=int, default=3, help="runs, each with its own seed")
    parser.add_argument("--cases", nargs="+", choices=quality.CASES, default=list(quality.CASES))
    parser.add_argument(
        "--reuse", choices=REUSE, default="none", help=f"which runs to take from {KEPT} if there"
    )
    options = parser.parse_args()
    print(f"cold start, with kernels loaded or compiled: {compile_kernels():.1f} s")
    for name in options.rows:
        ROWS[name](options)


if __name__ == "__main__":
    main()
