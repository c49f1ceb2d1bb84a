"""Finding and encoding an update, beside an in-place `np.add` of the same size."""

import statistics

import numpy as np

from benchmarks import harness
from benchmarks.harness import seconds_of, sized
from voidps.compression import ThresholdCodec
from voidps.sharing import GradientsAccumulator, StepFunction

REPEATS = sized(21, 1)


def split(flat: np.ndarray, tensors: int) -> dict[str, np.ndarray]:
    return {f"w{index:05}": part for index, part in enumerate(np.array_split(flat, tensors))}


def encoding(args) -> None:
    random = np.random.default_rng(0)
    start, step = (random.standard_normal(args.size, np.float32) for _ in range(2))
    step *= 1e-3
    shared, local = split(start.copy(), args.tensors), split(start + step, args.tensors)
    accumulator = GradientsAccumulator(local)
    cold = seconds_of(lambda: accumulator.encode(shared))
    print(f"first call, with numba's start: {cold:.2f} s")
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
    rounds = [[seconds_of(action) for action in actions.values()] for _ in range(REPEATS)]
    medians = [statistics.median(column) for column in zip(*rounds, strict=True)]
    for name, median in zip(actions, medians, strict=True):
        print(f"{name:32}{median * 1e3:8.2f} ms {median / medians[0]:6.2f} x np.add")
    print(f"{len(first.payload):,} bytes an update")


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--size", type=int, default=sized(25_000_000, 100_000))
    parser.add_argument("--tensors", type=int, default=200)
    harness.run_rows(parser, {"threshold": encoding})


if __name__ == "__main__":
    main()
