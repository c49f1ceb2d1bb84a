"""Run many seeds of the simulation, or replay one with its log."""

import argparse
import contextlib
import functools
import gc
import logging
import multiprocessing
import sys
import time
from collections import Counter

from tests.simulation.machines import current_host, now
from tests.simulation.planted import BUGS
from tests.simulation.scenario import Scenario
from tests.simulation.simulate import Violation, simulate
from tests.simulation.trees import with_relays

SEEDS_IN_A_BATCH = 50
SECONDS_BETWEEN_REPORTS = 30


def planted(bug):
    return BUGS[bug].plant() if bug else contextlib.nullcontext()


def replay(scenario, bug):
    def stamp(record):
        record.virtual_time, record.host = now(), current_host()
        return True

    logging.basicConfig(level=logging.INFO, format="%(virtual_time)7.3f %(host)-9s %(message)s")
    logging.getLogger().handlers[0].addFilter(stamp)
    print(scenario)
    with planted(bug):
        simulate(scenario, quiet=False)


def run_batch(seeds, draw, bug):
    """Gives what happened how often, and a line for each violation."""
    events, violations = Counter(seeds=len(seeds)), []
    gc.disable()  # a world is one large cycle, so a collection within it finds next to nothing
    with planted(bug):
        for seed in seeds:
            try:
                events += simulate(draw(seed)).events
            except Violation as violation:
                first, *_, last = str(violation).splitlines()
                violations.append(f"{first}; {last}")
            gc.collect(0)
    gc.collect()
    return events, violations


def run(seeds, draw, bug, processes):
    batches = [seeds[i : i + SEEDS_IN_A_BATCH] for i in range(0, len(seeds), SEEDS_IN_A_BATCH)]
    totals, began = Counter(), time.monotonic()
    reported = began

    def report():
        seconds = time.monotonic() - began
        print(f"{totals['seeds']} seeds, {totals['violations']} violations, {seconds:.0f} s")

    with multiprocessing.Pool(processes) as pool:
        work = functools.partial(run_batch, draw=draw, bug=bug)
        for events, violations in pool.imap(work, batches):
            totals += events + Counter(violations=len(violations))
            for violation in violations:
                print(violation)
            if time.monotonic() - reported > SECONDS_BETWEEN_REPORTS:
                reported = time.monotonic()
                report()
    for name, count in sorted(totals.items()):
        print(f"{count:12,} {name}")
    report()
    return 1 if totals["violations"] else 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--relays", action="store_true", help="run jobs behind relays")
    parser.add_argument("--replay", type=int, metavar="SEED")
    parser.add_argument("--plant", choices=BUGS, help="put a bug in first")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    draw = with_relays if options.relays else Scenario.of
    if options.replay is not None:
        return replay(draw(options.replay), options.plant)
    seeds = range(options.first, options.first + options.seeds)
    return run(seeds, draw, options.plant, options.processes)


if __name__ == "__main__":
    sys.exit(main())
