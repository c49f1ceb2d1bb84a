"""25 M parameters at 50 Mbit/s: two workers, a restarted master, a joiner, and the finish."""

import statistics
import time

import numpy as np

from benchmarks.harness import sized
from benchmarks.links.job import Workload, linked_job, read_all

WORKLOAD = sized(Workload(25_000_000, 0.5, state_arrays=2), Workload(2500, 0.002, state_arrays=2))
MODEL_BYTES = 4 * WORKLOAD.parameters
RESTARTS, SECONDS = sized((3, 20), (1, 0.2))


def large_model(drivers):
    for driver in drivers:
        with linked_job(driver, WORKLOAD, 2, ["50mbit"] * 4) as job:
            trainees = [job.start_worker(rank) for rank in range(2)]
            for trainee in trainees:
                trainee.reading()
            read_all(trainees)  # after it, each has taken a step
            print(f"{driver}:")
            _restart(job, trainees)
            trainees.append(_join(job, trainees))
            _finish(trainees)


def _restart(job, trainees):
    """The stall lasts from the kill until the last worker folds the new master's first entry."""
    stalls = []
    for restart in range(1, RESTARTS + 1):
        time.sleep(SECONDS)
        before, killed = read_all(trainees), time.monotonic()
        job.restart_master()
        listening, after = time.monotonic(), before
        while not all(_has_folded_in_term(reading, restart) for reading in after):
            after = read_all(trainees)
        stalls.append(max(reading.terms[restart] for reading in after) - killed)
        steps = [np.diff(b.steps[len(a.steps) - 1 :]) for a, b in zip(before, after, strict=True)]
        moved = sum(map(_moved, after)) - sum(map(_moved, before))
        print(
            f"  after the kill: listening at {listening - killed:.1f} s, all on its log at "
            f"{stalls[-1]:.1f} s, an update at {after[0].time - killed:.1f} s; "
            f"the longest step {max(map(max, steps)):.1f} s; {moved / 1e6:.0f} MB moved"
        )
    print(f"  a restarted master stalls training for {statistics.median(stalls):.1f} s", flush=True)


def _has_folded_in_term(reading, term):
    return len(reading.terms) > term and reading.folds and reading.folds[-1] > reading.terms[term]


def _moved(reading):
    return reading.sent + reading.received


def _join(job, trainees):
    began, (before, _) = time.monotonic(), read_all(trainees)
    joiner = job.start_worker(2, seed=1)
    joined, (after, _) = joiner.reading(), read_all(trainees)
    assert joined.stats["took_state"]
    moved, needed = _moved(joined), (1 + WORKLOAD.state_arrays) * MODEL_BYTES
    print(
        f"  a joiner moves {moved / 1e6:.0f} MB in {joined.time - began:.0f} s, "
        f"{moved / needed:.2f} times what it needs; "
        f"the others take {after.steps_a_second(before):.2f} steps a second meanwhile",
        flush=True,
    )
    return joiner


def _finish(trainees):
    time.sleep(SECONDS)
    before = read_all(trainees, "finish")
    pairs = list(zip(before, [trainee.reading() for trainee in trainees], strict=True))
    sent = max(after.sent - first.sent for first, after in pairs) / MODEL_BYTES
    received = max(after.received - first.received for first, after in pairs) / MODEL_BYTES
    seconds = max(after.time - first.time for first, after in pairs)
    print(
        f"  the finish moves {sent:.2f} of the model up and {received:.2f} down, in {seconds:.0f} s"
    )
