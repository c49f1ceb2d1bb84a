"""`voidps status`."""

import asyncio
import json
import sys
from collections.abc import Callable
from pathlib import Path

from rich.console import Console
from rich.text import Text

from voidps.cli import views
from voidps.cli.display import JobDisplay
from voidps.config import Address, VoidConfiguration
from voidps.errors import PeerLostError
from voidps.node import JobControl, JobStatus
from voidps.node.status import as_json_data

_CONNECT_SECONDS = 5.0
_WATCH_SECONDS = 1.0


def show_status(
    address: str, secret_file: Path | None, *, as_json: bool, watch: bool, all_nodes: bool
) -> None:
    config = VoidConfiguration(
        master=str(Address.parse(address)),
        secret_file=secret_file,
        connect_timeout=_CONNECT_SECONDS,
    )
    console = Console() if sys.stdout.isatty() else Console(width=1000)

    def print_table(status: JobStatus) -> None:
        nodes = views.nodes(status, detailed=True, all_nodes=all_nodes)
        console.print(Text(views.headline(status)), nodes)

    with JobDisplay(console, detailed=True, all_nodes=all_nodes) as display:
        redraw = watch and console.is_interactive
        show = _print_json if as_json else display.status if redraw else print_table
        asyncio.run(_follow(config, show, watch))


async def _follow(
    config: VoidConfiguration, show: Callable[[JobStatus], None], watch: bool
) -> None:
    async with JobControl(config) as job:
        show(status := await job.typed_status())
        while watch and not status.is_over:
            await asyncio.sleep(_WATCH_SECONDS)
            try:
                show(status := await job.typed_status())
            except PeerLostError:
                print(f"the master at {config.master} has gone", file=sys.stderr)
                return


def _print_json(status: JobStatus) -> None:
    print(json.dumps(as_json_data(status)), flush=True)
