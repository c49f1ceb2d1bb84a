"""The commands and their flags."""

import enum
import io
import sys
from pathlib import Path
from typing import Annotated

import typer

from voidps.cli.word2vec import word2vec
from voidps.errors import VoidError

app = typer.Typer(
    name="voidps",
    help="Train one model across ordinary machines.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Job = Annotated[Path, typer.Argument(metavar="JOB", help="The job file.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a dotted key. May be repeated."),
]
Resume = Annotated[bool, typer.Option("--resume", help="Continue the run in the job's output.")]


class Engine(enum.StrEnum):
    local = "local"
    ray = "ray"


class RoleChoice(enum.StrEnum):
    master = "master"
    shard = "shard"
    worker = "worker"
    relay = "relay"


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"voidps {version('voidps')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", is_eager=True, callback=_print_version),
    ] = False,
) -> None:
    pass


@app.command()
def init(folder: Annotated[Path, typer.Argument(metavar="DIR", help="Made if missing.")]) -> None:
    """Write a job file and a training script to start from."""
    from voidps.cli.init import write_starter

    write_starter(folder)


@app.command()
def check(job: Job, overrides: Overrides = None) -> None:
    """Validate a job, and print its resolved configuration as JSON."""
    from voidps.cli.check import print_resolved
    from voidps.config import VoidConfiguration

    print_resolved(VoidConfiguration.from_yaml(job, overrides or ()))


@app.command()
def run(
    job: Job,
    resume: Resume = False,
    on: Annotated[Engine, typer.Option(help="Where shards and workers run.")] = Engine.local,
    overrides: Overrides = None,
) -> None:
    """Start and supervise every node of a job."""
    from voidps.cli.run import run_job
    from voidps.config import VoidConfiguration

    config = VoidConfiguration.from_yaml(job, overrides or ())
    raise typer.Exit(run_job(config, resume=resume, on=on.value))


@app.command()
def node(
    job: Job,
    role: Annotated[RoleChoice, typer.Option(help="A worker runs the job's script.")],
    rank: Annotated[
        int | None,
        typer.Option(
            min=0,
            metavar="N",
            help="Of this node, or the first of --count. Default: the lowest free.",
        ),
    ] = None,
    count: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Run so many workers, behind a relay of their own."),
    ] = None,
    resume: Resume = False,
    adopt: Annotated[
        bool,
        typer.Option("--adopt", help="As a master with no files, take over the workers' run."),
    ] = False,
    overrides: Overrides = None,
) -> None:
    """Run one node of a job, or several workers, on this machine."""
    from voidps.cli.node import run_node
    from voidps.config import VoidConfiguration

    config = VoidConfiguration.from_yaml(job, overrides or ()).replace(rank=rank)
    raise typer.Exit(run_node(config, role.value, resume=resume, adopt=adopt, count=count))


app.command()(word2vec)


@app.command()
def status(
    address: Annotated[str, typer.Argument(metavar="ADDRESS", help="The master's host:port.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")] = False,
    watch: Annotated[bool, typer.Option("--watch", help="Go on until the job ends.")] = False,
    secret_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Default: the variable VOIDPS_SECRET.")
    ] = None,
    all_nodes: Annotated[
        bool, typer.Option("--all", help="List every node, however large the job is.")
    ] = False,
) -> None:
    """Show a running job."""
    from voidps.cli.status import show_status

    show_status(address, secret_file, as_json=as_json, watch=watch, all_nodes=all_nodes)


@app.command()
def keygen(file: Annotated[Path, typer.Argument(metavar="FILE", help="Must not exist.")]) -> None:
    """Write a secret for a job's nodes to share."""
    from voidps.config.secret import write_secret

    write_secret(file)
    print(f"Wrote {file}. Copy it to every machine, and name it as secret_file in the job.")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # nodes may print any character
    try:
        app(prog_name="voidps")
    except VoidError as error:
        from voidps.cli.text import print_error
        from voidps.launch.endings import BAD_USAGE
        from voidps.launcher_reports import USAGE_ERRORS

        print_error(str(error))
        sys.exit(BAD_USAGE if isinstance(error, USAGE_ERRORS) else 1)
