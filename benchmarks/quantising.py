"""Quantising and folding one fragment, beside an in-place `np.add` of the same size.

A fold adds a payload to two models, the shared and the local one. Each action is timed as it
follows itself, so a small fragment is in the cache for all of them alike.
"""

import statistics
import timeit

import numpy as np

from benchmarks import harness
from benchmarks.harness import sized
from voidps.compression import BlockQuantiser


def measure(size: int, bits: int, tensors: int, repeats: int) -> str:
    random = np.random.default_rng(0)
    flat = [random.standard_normal(size, np.float32) for _ in range(2)]
    local, shared = (
        {f"w{index}": part for index, part in enumerate(np.array_split(values, tensors))}
        for values in flat
    )
    spans = tuple((name, 0, array.size) for name, array in local.items())
    codec = BlockQuantiser(bits)
    payload = codec.encode(local, shared, spans)

    def fold() -> None:
        codec.add(payload, shared, spans)
        codec.add(payload, local, spans)

    actions = [lambda: np.add(*flat, out=flat[0]), lambda: codec.encode(local, shared, spans), fold]
    rounds = [
        [timeit.repeat(act, number=1, repeat=2)[1] for act in actions] for _ in range(repeats)
    ]
    add, encode, folding = (statistics.median(column) for column in zip(*rounds, strict=True))
    return f"{size:>12,}{bits:>6}{add * 1e6:>12.1f}{encode / add:>10.2f}{folding / add:>8.2f}"


def fragments(args) -> None:
    print(f"{'values':>12}{'bits':>6}{'np.add, us':>12}{'encode, x':>10}{'fold, x':>8}")
    for size in args.size:
        for bits in args.bits:
            print(measure(size, bits, args.tensors, args.repeats))


def main() -> None:
    parser = harness.parser(__doc__)
    sizes = sized([60_000, 240_000, 10**6, 25 * 10**6], [6000])
    parser.add_argument("--size", type=int, nargs="+", default=sizes)
    parser.add_argument("--bits", type=int, nargs="+", default=sized([1, 2, 4, 8, 32], [1]))
    parser.add_argument("--tensors", type=int, default=30)
    parser.add_argument("--repeats", type=int, default=sized(21, 1))
    harness.run_rows(parser, {"fragments": fragments})


if __name__ == "__main__":
    main()
