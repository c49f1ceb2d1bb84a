"""How soon `voidps run` trains, what a step costs on Ray, and what outlives a killed launcher."""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks import ROOT, harness
from benchmarks.harness import sized
from benchmarks.ray_peer import call_with_ray, isolated

VOIDPS = [sys.executable, "-m", "voidps"]
RUNS, WARM_UP_STEPS, WORKERS = sized((3, 10, 4), (1, 2, 1))

# The worst case: it ignores SIGTERM, and so does a child that has left its process group.
STUBBORN = """\
import os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if os.fork() == 0:
    os.setsid()
    time.sleep(60)
    os._exit(0)
import numpy as np
from voidps import VoidConfiguration
from voidps.blocking import ModelParameterServer

params = {"w": np.zeros(1000, np.float32)}
with ModelParameterServer(VoidConfiguration.from_env(), params) as server:
    server.sync()
    print("has made a step")
    time.sleep(60)
"""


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


def seconds_after_a_kill(command, **variables):
    """From SIGKILL for the launcher until all that it had started has ended, and their number."""
    environment = {**os.environ, "RAY_USAGE_STATS_ENABLED": "0", **variables}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with psutil.Popen(command, env=environment, **pipes) as launcher:
        output = ""
        while output.count("] has made a step") < WORKERS:
            output += launcher.stdout.readline() or sys.exit(output)
        started = set(launcher.children(recursive=True))
        for each in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                if each.name().startswith("ray::NodeActor"):
                    started |= {each, *each.children(recursive=True)}
        launcher.kill()
        killed, left = time.monotonic(), started
        while (left := list(filter(is_running, left))) and time.monotonic() < killed + 30:
            time.sleep(0.02)
        if left:
            sys.exit(f"30 s after the kill, these still run: {left}")
        return time.monotonic() - killed, len(started)


def is_running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def kills_on_a_cluster(command):
    import ray

    address = ray.get_runtime_context().gcs_address
    return [seconds_after_a_kill(command, RAY_ADDRESS=address) for _ in range(RUNS)]


def measure_kill(folder):
    (folder / "train.py").write_text(STUBBORN)
    (folder / "job.yaml").write_text(f"script: train.py\nworkers: {WORKERS}")
    run = [*VOIDPS, "run", str(folder / "job.yaml"), "--on"]

    def show(name, kills):
        harness.line(name, kills[0][1], ", ".join(f"{seconds:.1f}" for seconds, _ in kills))

    harness.header("Launcher", "Processes", "Seconds until the last has ended")
    show("local", [seconds_after_a_kill([*run, "local"]) for _ in range(RUNS)])
    own_ray = isolated([*run, "ray"])
    show("a Ray of its own", [seconds_after_a_kill(own_ray, RAY_ADDRESS="") for _ in range(RUNS)])
    show("a Ray cluster", call_with_ray("benchmarks.launch:kills_on_a_cluster", [*run, "ray"]))


def in_a_folder(measure):
    def row(args):
        with tempfile.TemporaryDirectory() as folder:
            measure(Path(folder))

    return row


if __name__ == "__main__":
    measures = {"start": measure_start, "ray": measure_ray, "kill": measure_kill}
    rows = {name: in_a_folder(measure) for name, measure in measures.items()}
    harness.run_rows(harness.parser(__doc__), rows)
