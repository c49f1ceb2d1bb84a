"""Peak memory of real worker and master processes, and the time of a `sync()`. Linux only.

Memory is the peak resident size from before joining until after `finish()`, less what the process
held before, in units of the model's size M. The queues are included, so their budget is small,
though large enough for the log to hold several updates.
"""

import re
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import harness
from benchmarks.harness import sized
from benchmarks.job import run_job, serve
from voidps.blocking import ModelParameterServer
from voidps.compression import ThresholdCodec
from voidps.sharing import GradientsAccumulator, StepFunction

TENSORS = 100
WORKERS = 2
WARM_UP_STEPS = 30


def load_kernels():
    """numba takes a fixed amount of memory, whatever the model."""
    params, shared = {"w": np.arange(999, dtype=np.float32)}, {"w": np.zeros(999, np.float32)}
    accumulator = GradientsAccumulator(params)
    codec = ThresholdCodec(accumulator.local.layout)
    state = StepFunction.AUTO.new_state(codec.layout)
    quanta = accumulator.encode(shared).payload
    StepFunction.AUTO.step(quanta, codec, shared, None, state, WORKERS)


def peak_resident():
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def reset_peak():
    Path("/proc/self/clear_refs").write_text("5")
    return peak_resident()


def master(config, announce):
    load_kernels()
    before = reset_peak()
    serve(config, announce)
    return before, peak_resident() - before


def work(config, size, steps):
    random, length = np.random.default_rng(config.rank), size // TENSORS
    params = {f"w{i:03}": random.standard_normal(length, np.float32) for i in range(TENSORS)}
    noise = random.standard_normal(2 * length, np.float32) / 1000
    load_kernels()
    before, seconds = reset_peak(), []
    with ModelParameterServer(config, params) as server:
        joining = peak_resident() - before
        reset_peak()
        for _ in range(steps):
            for array in params.values():
                array += noise[random.integers(length) :][:length]
            start = time.perf_counter()
            server.sync()
            seconds.append(time.perf_counter() - start)
        server.finish()
        if server.driver.updates_counter < server.stats["updates"]:
            print(f"worker {server.rank} fell behind and took a snapshot")
    return joining, peak_resident() - before, statistics.median(seconds[-10:])


def memory(args, compression):
    steps = 10 + (WARM_UP_STEPS if compression == "threshold" else 0)

    def measure(size):
        with tempfile.TemporaryDirectory() as output:
            settings = {
                "workers": WORKERS,
                "output": output,
                "buffer_bytes": max(4 << 20, 4 * size // 25),
                "drivers": {"gradient_sharing": {"compression": compression}},
            }
            (fixed, of_master), workers = run_job(settings, work, size, steps, master=master)
        joining, training, seconds = zip(*workers, strict=True)
        return fixed, of_master, max(joining), max(training), statistics.mean(seconds)

    for size in args.sizes:
        runs = [measure(size) for _ in range(args.runs)]
        fixed, of_master, joining, of_worker, seconds = np.median(runs, axis=0)
        print(
            f"{size:>12,} parameters: worker {of_worker / (4 * size):.2f} M "
            f"({joining / (4 * size):.2f} M joining), "
            f"master {of_master / (4 * size):.2f} M beside a fixed {fixed / 1e6:.0f} MB; "
            f"sync() {seconds * 1e3:.1f} ms, {seconds * 1e9 / size:.2f} ns a parameter",
            flush=True,
        )


def main():
    parser = harness.parser(__doc__)
    sizes = sized([10_000_000, 100_000_000], [100_000])
    parser.add_argument("--sizes", type=int, nargs="+", default=sizes)
    parser.add_argument("--runs", type=int, default=sized(3, 1))
    rows = {
        "threshold": lambda args: memory(args, "threshold"),
        "exact": lambda args: memory(args, "none"),
    }
    harness.run_rows(parser, rows)


if __name__ == "__main__":
    main()
