"""The launcher's part of a run's output: its claim on the folder, the logs and the last word."""

import contextlib
import fcntl
import json
import logging
import os
from collections.abc import Iterator
from pathlib import Path

from voidps.config import VoidConfiguration
from voidps.errors import ConfigurationError
from voidps.launch.endings import JobEnding
from voidps.launch.nodes import NodeName
from voidps.node import Outcome, Summary
from voidps.node.storage.output import SUMMARY, archive_earlier_run, holds_a_run, write_atomically

logger = logging.getLogger("voidps")


@contextlib.contextmanager
def claim(config: VoidConfiguration, resume: bool) -> Iterator[None]:
    """Keep other launchers out of `output`."""
    if config.output is None:
        yield
        return
    if resume and not holds_a_run(config.output):
        raise config.error_at("output", cause=f"there is no run to resume in {config.output}")
    with contextlib.ExitStack() as stack:
        try:
            config.output.mkdir(parents=True, exist_ok=True)
            folder = os.open(config.output, os.O_RDONLY)
            stack.callback(os.close, folder)
            _lock(config, folder)
        except OSError as error:
            raise _unwritable(config, error) from None
        yield


def move_earlier_run(config: VoidConfiguration) -> None:
    try:
        if config.output is not None:
            archive_earlier_run(config.output)
    except OSError as error:
        raise _unwritable(config, error) from None


def _unwritable(config: VoidConfiguration, error: OSError) -> ConfigurationError:
    return config.error_at("output", cause=f"cannot write to {config.output}: {error.strerror}")


def _lock(config: VoidConfiguration, folder: int) -> None:
    try:
        fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        cause = f"a job that is still running writes to {config.output}; choose another folder"
        raise config.error_at("output", cause=cause) from None
    except OSError:
        pass  # some network file systems have no locks


def log_path(config: VoidConfiguration, node: NodeName) -> Path | None:
    if config.output is None:
        return None
    return config.output / "logs" / f"{str(node).replace(' ', '-')}.log"


def settle_summary(
    config: VoidConfiguration, written: Summary | None, ending: JobEnding
) -> Summary:
    """The master's summary, corrected for what it could not know, such as its own death."""
    if written and ending.outcome is Outcome.INTERRUPTED:
        return written  # the job may have ended before the interrupt reached it
    summary = written.model_copy() if written else Summary(outcome=ending.outcome)
    summary.outcome, summary.reason = ending.outcome, ending.reason or None
    # If a misconfigured master never began, the summary in the folder is an earlier run's.
    if summary != written and config.output is not None and (written or not ending.misconfigured):
        path = config.output / SUMMARY
        try:
            path.unlink(missing_ok=True)  # a wrong one must not stay, and it makes room
            write_atomically(path, json.dumps(summary.as_dict(), indent=2) + "\n")
        except OSError as error:
            logger.warning("cannot write %s: %s", path, error.strerror)
    return summary
