"""Where the runs go that follow a script's first: to `run-2`, and so on, in the first's output."""

from voidps.config.configuration import VoidConfiguration


def run_after(finished: tuple[str, ...], first: VoidConfiguration) -> VoidConfiguration:
    """The run that follows the `finished` ones, in a job whose first run is `first`."""
    if not finished:
        return first
    output = first.output and first.output / _folder_of(len(finished) + 1)
    return first.replace(finished_runs=finished, output=output)


def first_run(later: VoidConfiguration, number: int) -> VoidConfiguration:
    """For a master that knows only its own run, as one that is resumed by hand does."""
    if number > 1 and later.output and later.output.name == _folder_of(number):
        return later.replace(finished_runs=(), output=later.output.parent)
    return later


def _folder_of(number: int) -> str:
    return f"run-{number}"
