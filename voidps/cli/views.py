"""A job's status as a table or as one line. Peers wrote it, so every cell is plain `Text`."""

import math
import statistics
from collections.abc import Callable
from typing import Any

from rich.table import Table
from rich.text import Text

from voidps.cli import text
from voidps.node import JobStatus, NodeState, NodeStatus


def _times(ratio: float) -> str:
    return f"{ratio:,.0f}x" if ratio >= 10 else f"{ratio:.1f}x"


# Heading, key and format. `voidps run` leaves out the details, to fit a narrow terminal.
_COLUMNS: list[tuple[str, str, Callable[[Any], str]]] = [
    ("address", "address", text.printable),
    ("state", "state", text.printable),
    ("steps", "steps", text.number),
    ("steps/s", "steps_per_second", lambda rate: f"{rate:,.1f}"),
    ("lag", "lag", text.number),
    ("held back", "updates_held_back", text.number),
    ("sent", "bytes_sent", text.size),
    ("received", "bytes_received", text.size),
    ("compression", "compression", _times),
    ("residual", "residual", text.number),
    ("frequency", "frequency", text.number),
    ("lateness", "lateness", text.number),
    ("limited by", "limited_by", text.printable),
    ("last contact", "last_contact", lambda seconds: f"{seconds:.1f} s"),
    ("figures", "figures", text.figures),
]
_DETAILS = frozenset({"address", "lag", "bytes_received", "residual", "last_contact"})


def headline(status: JobStatus) -> str:
    line = f"{text.printable(status.state)}, {text.number(status.updates)} updates"
    line += "".join(f", worker {rank} held back" for rank in status.held_back)
    if status.waiting_for_room:
        line += f", waiting for room ({text.printable(status.waiting_for_room)})"
    return line


def node_table(status: JobStatus, *, detailed: bool) -> Table:
    rows = [(f"worker {worker.rank}", worker) for worker in status.workers]
    rows[:0] = [(f"shard {shard.rank}", shard) for shard in status.shards]
    if detailed:
        rows.insert(0, ("master", status.master))
    columns = [
        (heading, key, show)
        for heading, key, show in _COLUMNS
        if (detailed or key not in _DETAILS) and any(_has(node, key) for _, node in rows)
    ]
    table = Table(box=None, pad_edge=False, show_header=bool(rows))
    table.add_column("node", no_wrap=True)
    for heading, key, _ in columns:
        words = key in ("address", "state", "limited_by", "figures")
        table.add_column(heading, justify="left" if words else "right", overflow="fold")
    for name, node in rows:
        cells = [show(getattr(node, key)) if _has(node, key) else "" for _, key, show in columns]
        table.add_row(Text(text.printable(name)), *map(Text, cells))
    return table


def one_line(status: JobStatus) -> str:
    """The whole job, however many workers: rates are summed, other figures averaged."""
    rate = sum(worker.steps_per_second or 0 for worker in status.workers)
    parts = [headline(status), f"{rate:,.1f} steps/s"]
    merged = {}
    for name, values in _figures_by_name(status).items():
        if not all(isinstance(value, int | float) for value in values):
            merged[name] = values[0]
        elif name != "progress":
            merged[name] = sum(values) / (1 if name.endswith("_per_second") else len(values))
    return ", ".join(filter(None, [*parts, text.figures(merged)]))


def progress(status: JobStatus) -> float | None:
    """The mean of the `progress` that nodes report, if any does."""
    reported = _figures_by_name(status).get("progress", [])
    shares = [each for each in reported if isinstance(each, int | float) and math.isfinite(each)]
    return statistics.fmean(min(1, max(0, share)) for share in shares) if shares else None


def _figures_by_name(status: JobStatus) -> dict[str, list[Any]]:
    found: dict[str, list[Any]] = {}
    for node in (*status.workers, *status.shards, status.master):
        if node.state in (NodeState.LOST, NodeState.LEFT, NodeState.FAILED, NodeState.GONE):
            continue
        for name, value in node.figures.items():
            found.setdefault(name, []).append(value)
    return found


def _has(node: NodeStatus, key: str) -> bool:
    return getattr(node, key, None) not in (None, "", {})
