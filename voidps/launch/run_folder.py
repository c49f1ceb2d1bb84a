"""The launcher's part of a run's output: its claim on the folder, the logs and the last word."""

import contextlib
import fcntl
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from voidps.config import VoidConfiguration
from voidps.launch.nodes import Node
from voidps.launch.policy import Verdict
from voidps.node.output import RUN, SUMMARY, archive_earlier_run, write_atomically


@contextlib.contextmanager
def claim(config: VoidConfiguration, resume: bool) -> Iterator[None]:
    """Keep other launchers out of `output`, and move an earlier run aside unless resuming it."""
    if config.output is None:
        yield
        return
    if resume and not any(os.path.exists(config.output / name) for name in (RUN, "checkpoints")):
        raise config.error_at("output", cause=f"there is no run to resume in {config.output}")
    with contextlib.ExitStack() as stack:
        try:
            config.output.mkdir(parents=True, exist_ok=True)
            folder = os.open(config.output, os.O_RDONLY)
            stack.callback(os.close, folder)
            _lock(config, folder)
            if not resume:
                archive_earlier_run(config.output)
            (config.output / "logs").mkdir(exist_ok=True)
        except OSError as error:
            cause = f"cannot write to {config.output}: {error.strerror}"
            raise config.error_at("output", cause=cause) from None
        yield


def _lock(config: VoidConfiguration, folder: int) -> None:
    try:
        fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        cause = f"a job that is still running writes to {config.output}; choose another folder"
        raise config.error_at("output", cause=cause) from None
    except OSError:
        pass  # some network file systems have no locks


def log_path(config: VoidConfiguration, node: Node) -> Path | None:
    if config.output is None:
        return None
    return config.output / "logs" / f"{str(node).replace(' ', '-')}.log"


def settle_summary(
    config: VoidConfiguration, written: dict[str, Any], verdict: Verdict
) -> dict[str, Any]:
    """The master's summary, corrected for what it could not know, such as its own death."""
    if written and verdict.outcome == "interrupted":
        return written  # the job may have ended before the interrupt reached it
    ending = {"outcome": verdict.outcome, "reason": verdict.reason or None}
    summary = (written or {"updates": None, "identical": None, "workers": []}) | ending
    # If a misconfigured master never began, the summary in the folder is an earlier run's.
    if summary != written and config.output is not None and (written or not verdict.misconfigured):
        with contextlib.suppress(OSError):
            write_atomically(config.output / SUMMARY, json.dumps(summary, indent=2) + "\n")
    return summary
