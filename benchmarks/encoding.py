"""Finding and encoding an update, beside an in-place `np.add` of the same size.

python -m benchmarks.encoding [--size 25000000] [--tensors 200]
"""

import argparse
import statistics
import time

import numpy as np

from voidps.compression import ThresholdCodec
from voidps.sharing.accumulator import GradientsAccumulator
from voidps.sharing.step_function import StepFunction

TARGET = 1.5
REPEATS = 21


def seconds(action) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def split(flat: np.ndarray, tensors: int) -> dict[str, np.ndarray]:
    return {f"w{index:05}": part for index, part in enumerate(np.array_split(flat, tensors))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=25_000_000)
    parser.add_argument("--tensors", type=int, default=200)
    args = parser.parse_args()

    random = np.random.default_rng(0)
    start, step = (random.standard_normal(args.size, np.float32) for _ in range(2))
    step *= 1e-3
    shared, local = split(start.copy(), args.tensors), split(start + step, args.tensors)
    accumulator = GradientsAccumulator(local)
    print(f"first call, with numba's start: {seconds(lambda: accumulator.encode(shared)):.2f} s")
    first = accumulator.encode(shared)
    second = accumulator.encode(shared, [first])

    codec = ThresholdCodec(accumulator.local.layout)
    copies = [split(start.copy(), args.tensors) for _ in range(2)]
    state = StepFunction.AUTO.new_state(codec.layout)
    codec.add(first.payload, copies[0], also=copies[1])
    actions = {
        "np.add, in place": lambda: np.add(start, step, out=start),
        "encode": lambda: accumulator.encode(shared),
        "encode, one update on its way": lambda: accumulator.encode(shared, [first]),
        "check only, two on their way": lambda: accumulator.require_finite(shared),
        "fold on a worker, one of 4": lambda: StepFunction.AUTO.step(
            second.payload, codec, *copies, state, 4
        ),
    }
    rounds = [[seconds(action) for action in actions.values()] for _ in range(REPEATS)]
    medians = [statistics.median(column) for column in zip(*rounds, strict=True)]
    for name, median in zip(actions, medians, strict=True):
        print(f"{name:32}{median * 1e3:8.2f} ms {median / medians[0]:6.2f} x np.add")
    print(f"target for encoding: at most {TARGET} x; {len(first.payload):,} bytes an update")


if __name__ == "__main__":
    main()
