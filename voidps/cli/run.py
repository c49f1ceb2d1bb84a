"""`voidps run`, and any other command that runs a whole job."""

import signal
import sys
from collections.abc import Iterator

from voidps.cli import text, views
from voidps.cli.display import JobDisplay
from voidps.config import VoidConfiguration
from voidps.errors import ConfigurationError
from voidps.launch.backends.backend import Backend
from voidps.launch.job import JobResult, launch
from voidps.launch.run_folder import log_path
from voidps.node import JobStatus, Outcome


def run_job(config: VoidConfiguration, *, resume: bool = False, on: str = "local") -> int:
    """Run the job with live progress, say how it ended, and return the exit code."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # until the supervisor takes over
    text.outlast_full_disk()
    with JobDisplay() as display:
        result = launch(config, _backend(on), display, resume=resume)
    if result.ending.outcome is Outcome.FINISHED and result.summary.status:
        text.print_output("\n".join(_results(result.summary.status)))
        if result.output is not None:
            text.print_output(f"The output is in {result.output}")
    elif result.summary.outcome is Outcome.FINISHED:
        print("Interrupted after the job had finished. Its output is whole.", file=sys.stderr)
    elif result.ending.outcome is Outcome.INTERRUPTED:
        print("Interrupted. A job file's run continues with --resume.", file=sys.stderr)
    else:
        _explain_failure(config, result)
    return result.ending.exit_code


def _backend(name: str) -> Backend:
    if name == "local":
        return Backend()
    try:
        from voidps.launch.backends.ray_backend import RayBackend
    except ModuleNotFoundError as error:
        if error.name != "ray":
            raise
        raise ConfigurationError("--on ray needs Ray: pip install 'voidps[ray]'") from None
    return RayBackend()


def _results(status: JobStatus) -> Iterator[str]:
    workers = status.workers
    yield f"Finished: {status.updates:,} updates from {text.count(len(workers), 'worker')}."
    wild = [(worker.rank, count) for worker in workers if (count := worker.updates_held_back)]
    for rank, count in wild[: views.MOST_NAMED]:
        yield f"Worker {rank} was far out of line: {count:,} updates were held back."
    if others := wild[views.MOST_NAMED :]:
        yield f"So were those of {text.count(len(others), 'more worker')}: see summary.json."
    losses = (getattr(worker, "updates_lost", 0) for worker in workers)
    if lost := sum(count for count in losses if isinstance(count, int)):
        yield f"{lost:,} of the workers' updates were lost for good when the master recovered."
    steps = sum(worker.steps for worker in workers)
    sent = sum(worker.bytes_sent for worker in workers)
    if not (dense := steps * (status.model_bytes or 0)) or not sent:
        return  # the job's drivers keep no copies of a model
    line = f"Workers sent {text.size(sent)}; dense updates would have been {text.size(dense)}"
    if sent < dense:
        line += f" ({1 - sent / dense:.1%} saved, {dense / sent:,.1f} times fewer bytes)"
    yield line + "."
    if status.identical:
        yield "All copies of the model are identical."
    else:
        yield "The copies of the model could not be shown to be identical."


def _explain_failure(config: VoidConfiguration, result: JobResult) -> None:
    reason = result.ending.reason
    if result.failures and not result.ending.misconfigured:
        node, ending = next(iter(result.failures.items()))
        # The other nodes have gone on printing since, so the first failure is shown again.
        for line in ending.traceback.splitlines():
            print(f"[{node}] {text.printable(line)}", file=sys.stderr)
        if str(ending) not in reason and reason not in str(ending):
            reason += f"\n{node}: {ending}"
        if log := log_path(config, node):
            reason += f"\nsee {log}"
    text.print_error(reason if result.ending.misconfigured else f"the job failed: {reason}")
