"""Run many seeds of the simulation, or replay one with its log."""

import argparse
import asyncio
import contextlib
import gc
import logging
import pprint
import sys
from collections import Counter

from tests.simulation.checks import Violation, simulate
from tests.simulation.planted import BUGS
from tests.simulation.scenario import Scenario


def replay(seed):
    def stamp(record):
        record.virtual_time = asyncio.get_running_loop().time()
        return True

    logging.basicConfig(level=logging.INFO, format="%(virtual_time)7.3f %(message)s")
    logging.getLogger().handlers[0].addFilter(stamp)
    pprint.pp(Scenario.of(seed))
    pprint.pp(simulate(seed, quiet=False).summary)


def run(seeds):
    totals, violations = Counter(), 0
    gc.set_threshold(50_000)  # a run leaves many short-lived cycles
    for seed in seeds:
        try:
            world = simulate(seed)
        except Violation as violation:
            violations += 1
            first, *_, last = str(violation).splitlines()
            print(f"{first}; {last}", flush=True)
            continue
        totals["master restarts"] += world.recoveries
        totals["reported losses"] += sum(life.reported_lost > 0 for life in world.lives)
        for name in ("kills", "freezes", "partitions", "connections_cut"):
            totals[name] += world.network.counters[name]
    print(f"{len(seeds)} seeds, {violations} violations; {dict(totals)}")
    return 1 if violations else 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--replay", type=int, metavar="SEED")
    parser.add_argument("--plant", choices=BUGS, help="put a bug in first")
    options = parser.parse_args()
    with BUGS[options.plant]() if options.plant else contextlib.nullcontext():
        if options.replay is not None:
            return replay(options.replay)
        return run(range(options.first, options.first + options.seeds))


if __name__ == "__main__":
    sys.exit(main())
