"""Three workers on 100 Mbit/s, alone and beside a fourth on 1 Mbit/s."""

import statistics
import time

from benchmarks.harness import header, line, sized
from benchmarks.links.job import Workload, linked_job

WORKLOAD = sized(Workload(500_000, 0.025), Workload(1000, 0.002))
SETTLING_SECONDS, SECONDS = sized((10, 30), (0.1, 0.3))
LINKS = ["100mbit"] * 4 + ["1mbit"]


def slow_worker(drivers):
    header(
        "Driver", "Steps a second, alone", "Beside the slow one", "Ratio", "The slow one", "Laps"
    )
    for driver in drivers:
        (alone, _, short), (beside, slow, long) = _run(driver, 3), _run(driver, 4)
        laps = f"{short:.0f} steps, then {long:.0f}" if short and long else ""
        line(driver, f"{alone:.1f}", f"{beside:.1f}", f"{beside / alone:.2f}", f"{slow:.1f}", laps)


def _run(driver, workers):
    """The first three's steps a second, the last one's, and the first one's `frequency`."""
    with linked_job(driver, WORKLOAD, workers, LINKS) as job:
        trainees = [job.start_worker(rank) for rank in range(workers)]
        for trainee in trainees:
            trainee.reading()
        for seconds in (SETTLING_SECONDS, SECONDS):
            time.sleep(seconds)
            for trainee in trainees:
                trainee.order("read")
        pairs = [(trainee.reading(), trainee.reading()) for trainee in trainees]
    rates = [last.steps_a_second(first) for first, last in pairs]
    return statistics.mean(rates[:3]), rates[-1], pairs[0][1].stats.get("frequency")
