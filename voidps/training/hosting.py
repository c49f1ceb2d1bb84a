"""The master that a worker runs in its own process, as rank 0 does under torchrun."""

import contextlib
import logging
import os
from collections.abc import AsyncIterator

from voidps.config import VoidConfiguration, environment
from voidps.errors import ConfigurationError
from voidps.node import NodeRole, TrainingDriver, VoidParameterServer
from voidps.node.storage.output import holds_a_run

logger = logging.getLogger("voidps")


@contextlib.asynccontextmanager
async def hosted_master(
    config: VoidConfiguration, driver: TrainingDriver | None, resume: bool
) -> AsyncIterator[VoidParameterServer]:
    """One script serves for the first start and for restarts, so `resume` may find no run."""
    if resume and config.output is not None and not holds_a_run(config.output):
        resume = False
        if environment.is_torchrun_restart() and not config.finished_runs:
            logger.warning(
                "torchrun has restarted the job, but there is no run in %s, so it begins anew. "
                "Rank 0 may change machines: give it an `output` that all of them share",
                config.output,
            )
    master = VoidParameterServer(config, NodeRole.MASTER, resume=resume)
    if driver is not None:
        master.set_training_driver(driver)
    async with contextlib.AsyncExitStack() as stack:
        try:
            await stack.enter_async_context(master)
        except ConfigurationError as error:
            if not (str(error).startswith("cannot listen") and os.environ.get("MASTER_PORT")):
                raise
            raise ConfigurationError(
                f"{error}. Unless the job file gives `master`, rank 0 listens on MASTER_PORT + 1: "
                "give torchrun a --master-port whose next port is free too"
            ) from None
        yield master
