"""Averaging: its speed and memory alone, the master's memory, accuracy, and a push and pull.

Contenders take turns, and each figure is the median of three rounds.
"""

import asyncio
import multiprocessing
import statistics
import time
import tracemalloc
from contextlib import contextmanager

import numpy as np

from benchmarks import harness
from benchmarks.accuracy import WORKERS, train_dense, train_shared
from benchmarks.harness import seconds_of, sized
from benchmarks.job import START_METHOD, run_job
from benchmarks.ray_peer import call_with_ray
from voidps import ModelParameterServer, VoidConfiguration
from voidps.averaging import Arithmetic, OuterNesterov, ParameterAverager, WeightedByData

ROUNDS = sized(3, 1)
MB = 1_000_000
LOSSLESS = {
    "gradient_sharing": {"compression": "none"},
    "averaging": {"frequency": 1},
}


def in_turn(contenders):
    """The median, by name, of what each function returns."""
    rounds = [{name: run() for name, run in contenders.items()} for _ in range(ROUNDS)]
    return {name: statistics.median(each[name] for each in rounds) for name in contenders}


def peak_bytes_of(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def averager(args):
    size = sized(10_000_000, 100_000)
    sets = [np.random.default_rng(node).random(size, np.float32) for node in range(8)]
    weights = np.arange(1, 9, dtype=np.float32)
    for strategy in (Arithmetic(), WeightedByData(), OuterNesterov()):
        compare_averagers(strategy, sets, weights if strategy == WeightedByData() else None)


def compare_averagers(strategy, sets, weights):
    ours = ParameterAverager(strategy, len(sets))
    for node, weight in enumerate(() if weights is None else weights):
        ours.set_node_weight(node, weight)
    calls = {
        "voidps": lambda: ours.average_parameters([(n, [s]) for n, s in enumerate(sets)]),
        "numpy": lambda: np.average(np.stack(sets), axis=0, weights=weights),
    }
    calls["voidps"]()
    if strategy != OuterNesterov():
        np.testing.assert_allclose(ours.get_averaged_parameters()[0], calls["numpy"](), rtol=1e-5)
    took = in_turn({name: lambda call=call: seconds_of(call) for name, call in calls.items()})
    extra = {name: peak_bytes_of(call) / sets[0].nbytes for name, call in calls.items()}
    print(
        f"8 x {sets[0].size / 1e6:g} M, {strategy.name}:"
        f" {took['voidps'] * 1e3:.0f} ms and {extra['voidps']:.2f} sets;"
        f" np.average {took['numpy'] * 1e3:.0f} ms and {extra['numpy']:.2f} sets:"
        f" {took['numpy'] / took['voidps']:.1f} times as fast"
    )


@contextmanager
def master_process(workers, drivers):
    """A job's configuration, and a function that gives its master's memory once it has ended."""
    settings = {"workers": workers, "drivers": drivers, "failure_timeout": 120}
    context = multiprocessing.get_context(START_METHOD)
    ours, theirs = context.Pipe()
    process = context.Process(target=serve, args=(settings, theirs.send))
    process.start()
    theirs.close()
    try:
        yield VoidConfiguration(master=ours.recv(), **settings), ours.recv
    finally:
        process.kill()
        process.join()


def peak_resident_bytes():
    # Not getrusage, whose peak a child inherits from its parent.
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) << 10 for line in status if line.startswith("VmHWM"))


def serve(settings, tell):
    async def run():
        config = VoidConfiguration(master="127.0.0.1:0", **settings)
        async with ModelParameterServer(config, is_master=True) as server:
            idle = peak_resident_bytes()
            tell(server.address)
            await server.finish()
        tell(peak_resident_bytes() - idle)

    asyncio.run(run())


def master(args):
    size, few, many = sized((25_000_000, 4, 16), (500_000, 2, 3))

    async def worker(config, rank):
        params = {"w": np.zeros(size, np.float32)}
        async with ModelParameterServer(config.replace(rank=rank), params) as server:
            for _ in range(3):
                params["w"] += 1 + rank
                await server.sync()
            await server.finish()
        assert (params["w"] == 3 * (config.workers + 1) / 2).all()

    async def crowd(config):
        await asyncio.gather(*(worker(config, rank) for rank in range(config.workers)))

    def growth(workers):
        drivers = {"averaging": {"frequency": 1, "round_timeout": None}}
        with master_process(workers, drivers) as (config, memory):
            asyncio.run(crowd(config))
            return memory()

    grew = in_turn({few: lambda: growth(few), many: lambda: growth(many)})
    print(
        f"the master's peak over its idle size, {size / 1e6:g} M parameters:"
        f" {grew[few] / MB:.0f} MB with {few} workers, {grew[many] / MB:.0f} MB with {many}:"
        f" {grew[many] / grew[few]:.2f} times"
    )


def repeats_for(size):
    return sized(400 if size <= MB else 10, 4)


def settled(seconds):
    return statistics.median(seconds[len(seconds) // 4 :])


def sync_seconds(driver, size):
    """How long `sync()` takes to hand in a step and return with the master's model in place."""

    async def measure(config):
        params, seconds = {"w": np.zeros(size // 4, np.float32)}, []
        async with ModelParameterServer(config, params) as server:
            for _ in range(repeats_for(size)):
                params["w"] += 1
                start = time.perf_counter()
                await server.sync()
                seconds.append(time.perf_counter() - start)
            await server.finish()
        assert (params["w"] == len(seconds)).all()
        return settled(seconds)

    with master_process(1, {driver: LOSSLESS[driver]}) as (config, _):
        return asyncio.run(measure(config))


def ray_seconds(size):
    """One call both pushes and pulls, and the result is used where Ray put it, uncopied."""
    import ray

    @ray.remote
    class Server:
        def __init__(self):
            self.weights = np.zeros(size // 4, np.float32)

        def push_and_pull(self, update):
            self.weights += update
            return self.weights

    actor, update = Server.remote(), np.ones(size // 4, np.float32)
    seconds = []
    for _ in range(repeats_for(size)):
        start = time.perf_counter()
        weights = ray.get(actor.push_and_pull.remote(update))
        seconds.append(time.perf_counter() - start)
    assert (weights == len(seconds)).all()
    return settled(seconds)


def push_pull(args):
    for size in sized([MB, 100 * MB], [MB]):
        contenders = {name: lambda n=name, s=size: sync_seconds(n, s) for name in LOSSLESS}
        contenders["ray"] = lambda s=size: call_with_ray("benchmarks.averaging:ray_seconds", s)
        took = in_turn(contenders)
        for name in LOSSLESS:
            print(
                f"push and pull {size // MB} MB, {name}: {took[name] * 1e3:.2f} ms; a Ray actor"
                f" {took['ray'] * 1e3:.2f} ms: {took['ray'] / took[name]:.2f} times as fast"
            )


def accuracy(args):
    """Real processes, averaging every 20 steps, beside one process on their joined batches."""

    def averaged(strategy, seed):
        options = {"frequency": 20, "strategy": strategy, "round_timeout": None}
        settings = {"workers": WORKERS, "drivers": {"averaging": options}, "failure_timeout": 120}
        _, workers = run_job(settings, train_shared, args.optimizer, seed)
        return workers[0][0]

    for seed in range(args.seeds):
        dense = train_dense(args.optimizer, WORKERS, seed)
        for strategy in args.strategies:
            percent = averaged(strategy, seed)
            print(
                f"Fashion, {args.optimizer}, seed {seed}, {strategy}: {percent:.2f}%;"
                f" dense {dense:.2f}%: {percent - dense:+.2f} points",
                flush=True,
            )


def main():
    parser = harness.parser(__doc__)
    strategies = sized(["outer_nesterov", "arithmetic"], ["outer_nesterov"])
    parser.add_argument("--strategies", nargs="+", default=strategies)
    parser.add_argument("--optimizer", choices=["adam", "sgd"], default="adam")
    parser.add_argument("--seeds", type=int, default=sized(3, 1))
    rows = {"averager": averager, "master": master, "accuracy": accuracy, "push-pull": push_pull}
    harness.run_rows(parser, rows)


if __name__ == "__main__":
    main()
