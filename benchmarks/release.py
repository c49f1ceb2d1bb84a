"""This tree's time for a step and for a request, beside that of a git revision.

Each tree's package is loaded by a process of its own, which forks the nodes of one short job at a
time. The two take turns, so the machine's drift cancels in the ratio of each pair of jobs.
"""

import io
import multiprocessing
import os
import subprocess
import sys
import tarfile
import tempfile
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path

import numpy as np

from benchmarks import ROOT, harness
from benchmarks.harness import Unavailable, header, line, sized

MEASURES = ["sharing", "exact", "averaging", "torch", "request"]


def export(revision, folder):
    command = ["git", "-C", ROOT, "archive", revision, "voidps"]
    try:
        archive = subprocess.run(command, check=True, capture_output=True).stdout
    except (OSError, subprocess.CalledProcessError):
        raise Unavailable(f"git cannot export the revision {revision}") from None
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return Path(folder)


def _answer(tree, pipe):
    sys.path.insert(0, str(tree))
    import voidps
    from benchmarks import probes

    assert Path(voidps.__file__).is_relative_to(tree)
    while name := pipe.recv():
        pipe.send(getattr(probes, name)())


@contextmanager
def prober(tree):
    """A function that gives the seconds of a named probe, under the package in `tree`."""
    spawn = multiprocessing.get_context("spawn")
    ours, theirs = spawn.Pipe()
    process = spawn.Process(target=_answer, args=(tree, theirs))
    process.start()
    theirs.close()

    def ask(name):
        ours.send(name)
        return ours.recv()

    try:
        yield ask
    finally:
        if process.is_alive():
            ours.send(None)
        process.join()


def compare(name, options):
    probers = options.probers()
    pairs = []
    for number in range(options.pairs):
        order = (0, 1) if number % 2 else (1, 0)
        seconds = {side: probers[side](name) for side in order}
        pairs.append((seconds[0], seconds[1]))
    ours, theirs = np.array(pairs).T
    ratios = ours / theirs
    resampled = np.random.default_rng(0).choice(ratios, (2000, len(ratios)))
    low, high = np.percentile(np.median(resampled, axis=1), [5, 95])
    header("", "This tree, ms", f"{options.revision}, ms", "Median ratio", "Its 90% interval")
    times = (f"{1e3 * np.median(each):.3f}" for each in (ours, theirs))
    line(name, *times, f"{np.median(ratios):.3f}", f"{low:.3f} to {high:.3f}")


def main():
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    parser = harness.parser(__doc__)
    parser.add_argument("--revision", default="f79b90c", help="default: the release 0.1.0")
    parser.add_argument("--pairs", type=int, default=sized(12, 1), help="of jobs, for each row")
    with ExitStack() as stack:

        def with_probers(options):
            @cache
            def probers():
                other = export(options.revision, stack.enter_context(tempfile.TemporaryDirectory()))
                return [stack.enter_context(prober(tree)) for tree in (ROOT, other)]

            options.probers = probers
            return options

        harness.run_rows(parser, {name: partial(compare, name) for name in MEASURES}, with_probers)


if __name__ == "__main__":
    main()
