"""How soon `voidps run` trains, and what a step costs on Ray against local processes."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import ROOT, harness
from benchmarks.harness import sized
from benchmarks.ray_peer import isolated

VOIDPS = [sys.executable, "-m", "voidps"]
RUNS, WARM_UP_STEPS, WORKERS = sized((3, 10, 4), (1, 2, 1))


def with_stamps(script, steps):
    """The script, which now also prints the clock after the `sync` of each of `steps`."""
    [sync] = [line for line in script.splitlines(keepends=True) if "server.sync(" in line]
    indent = sync[: len(sync) - len(sync.lstrip())]
    stamp = "print('stamp', server.rank, step, __import__('time').time())"
    return script.replace(sync, f"{sync}{indent}if step in {steps}: {stamp}\n")


def stamps_of(command, **variables):
    """For each worker, its (step, time) pairs."""
    # As in any installation, Python may keep its bytecode.
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", **variables}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stdout + result.stderr)
    stamps = {}
    for line in result.stdout.splitlines():
        if "] stamp " in line:
            rank, step, clock = line.split()[-3:]
            stamps.setdefault(rank, []).append((int(step), float(clock)))
    return stamps.values()


def measure_start(folder):
    subprocess.run([*VOIDPS, "init", folder], check=True, stdout=subprocess.DEVNULL)
    script = folder / "train.py"
    script.write_text(with_stamps(script.read_text(), "[0]"))

    def to_first_step():
        began = time.time()
        run = [*VOIDPS, "run", folder / "job.yaml", "--set", "args=--steps 20"]
        stamps = stamps_of(run, **sized({"NUMBA_CACHE_DIR": folder / "cache"}, {}))
        return max(clock for [(_, clock)] in stamps) - began

    def to_import_libraries():
        began = time.time()
        subprocess.run([sys.executable, "-c", "import numba, pydantic.main, zmq"], check=True)
        return time.time() - began

    cold = to_first_step()
    pairs = [(to_first_step(), to_import_libraries()) for _ in range(RUNS)]
    warm, floor = map(statistics.median, zip(*pairs, strict=True))
    print(f"starter job, until every worker has made a step: {warm:.2f} s warm, {cold:.2f} s cold")
    print(f"one process that imports its libraries: {floor:.2f} s; ratio {warm / floor:.1f}")


def measure_ray(folder):
    for source in (ROOT / "examples").glob("fashion_*.py"):
        (folder / source.name).write_text(source.read_text())
    script = folder / "fashion_numpy.py"
    script.write_text(with_stamps(script.read_text(), f"[{WARM_UP_STEPS}, total_steps - 1]"))
    (folder / "job.yaml").write_text((ROOT / "configs" / "fashion.yaml").read_text())
    # Ray always encrypts, so both sides do.
    variables = {"VOIDPS_SECRET": os.urandom(16).hex(), "RAY_USAGE_STATS_ENABLED": "0"}
    run = [*VOIDPS, "run", folder / "job.yaml", "--set", f"script={script}", "--set", "output=out"]
    run += ["--set", "args=--epochs 1", "--set", f"workers={WORKERS}"]

    def milliseconds_a_step(engine):
        stamps = stamps_of(isolated([*run, "--on", engine]), RAY_ADDRESS="", **variables)
        times = [(end - start) / (last - first) for (first, start), (last, end) in stamps]
        print(f"  {engine}: {1000 * statistics.mean(times):.1f} ms", flush=True)
        return 1000 * statistics.mean(times)

    pairs = [(milliseconds_a_step("local"), milliseconds_a_step("ray")) for _ in range(RUNS)]
    local, ray = map(statistics.median, zip(*pairs, strict=True))
    print(f"Fashion, a step: {local:.1f} ms local, {ray:.1f} ms on Ray; ratio {ray / local:.2f}")


def in_a_folder(measure):
    def row(args):
        with tempfile.TemporaryDirectory() as folder:
            measure(Path(folder))

    return row


if __name__ == "__main__":
    rows = {"start": in_a_folder(measure_start), "ray": in_a_folder(measure_ray)}
    harness.run_rows(harness.parser(__doc__), rows)
