"""One seed, from its scenario to its verdict."""

import asyncio
import contextlib
import logging
import os
import tempfile
from pathlib import Path
from unittest import mock

from tests.simulation.checks.job import check_training
from tests.simulation.machines import simulated_disks
from tests.simulation.relays import watching_relays
from tests.simulation.scenario import Scenario
from tests.simulation.tables import Tables, check_tables
from tests.simulation.training import Training
from voidps.node.concurrency import Background
from voidps.node.roles import base
from voidps.replica.master import journal
from voidps.streaming import fragments
from voidps.testing import run_simulated

TIME_LIMIT = 300
_IN_MEMORY = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None


class Violation(AssertionError):
    pass


def simulate(scenario, quiet=True):
    """Run a seed or a scenario, and return its world, or raise `Violation`."""
    scenario = Scenario.of(scenario) if isinstance(scenario, int) else scenario
    kind, check = (Tables, check_tables) if scenario.shards else (Training, check_training)
    with tempfile.TemporaryDirectory(dir=_IN_MEMORY) as folder:
        world = kind(scenario, Path(folder))
        logging.disable(logging.CRITICAL if quiet else logging.NOTSET)
        try:
            with simulated_disks(), _to_scale(world), watching_relays(world):
                run_simulated(world.run(), TIME_LIMIT)
            check(world)
        except Exception as error:
            relays = " --relays" if scenario.relays else ""
            replay = f"python -m tests.simulation{relays} --replay {scenario.seed}"
            raise Violation(f"{type(error).__name__}: {error}\nreplay it with: {replay}") from error
        finally:
            logging.disable(logging.NOTSET)
    return world


@contextlib.contextmanager
def _to_scale(world):
    """Make a tiny, short job meet what a real one does."""
    offload = Background.offload

    async def slow_offload(background, *call):
        """Threads and disks take time, and other things happen meanwhile."""
        if world.random.random() < 0.3:
            await asyncio.sleep(world.random.uniform(0, 0.05))
        return await offload(background, *call)

    # Figures are costly and decide next to nothing, so most jobs report them seldom.
    report_seconds = base.REPORT_SECONDS if world.scenario.seed % 8 == 0 else 5
    least_for_a_journal = 0 if world.scenario.seed % 3 == 0 else journal.LEAST_MODEL_BYTES
    with (
        mock.patch.object(Background, "offload", slow_offload),
        mock.patch.object(fragments, "_LEAST_BLOCKS", 1),
        mock.patch.object(journal, "LEAST_MODEL_BYTES", least_for_a_journal),
        mock.patch.object(base, "REPORT_SECONDS", report_seconds),
    ):
        yield
