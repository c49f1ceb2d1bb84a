"""A job's status as tables or as one line. Peers wrote it, so every cell is plain `Text`."""

import math
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from voidps.cli import text
from voidps.cli.attention import needing_attention
from voidps.cli.tree import Branch, tree_of
from voidps.node import JobStatus, NodeState, NodeStatus

MOST_LISTED = 32
"""A job with more workers and relays than this is summed up, in as many rows at most."""
MOST_NAMED = 5
"""Of the workers that one sentence is about."""

_Row = tuple[str, dict[str, Any]]


def _times(ratio: float) -> str:
    return f"{ratio:,.0f}x" if ratio >= 10 else f"{ratio:.1f}x"


# Heading, key and format. `voidps run` leaves out the details, to fit a narrow terminal.
_COLUMNS: list[tuple[str, str, Callable[[Any], str]]] = [
    ("why", "_why", str),
    ("address", "address", text.printable),
    ("state", "state", text.printable),
    ("workers", "_workers", text.number),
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
_WORDS = frozenset({"_why", "address", "state", "limited_by", "figures"})
_ABSENT = (NodeState.LOST, NodeState.LEFT, NodeState.FAILED, NodeState.GONE)


def headline(status: JobStatus) -> str:
    line = f"{text.printable(status.state)}, {text.number(status.updates)} updates"
    if len(status.held_back) > MOST_NAMED:
        line += f", {len(status.held_back):,} workers held back"
    else:
        line += "".join(f", worker {rank} held back" for rank in status.held_back)
    if status.waiting_for_room:
        line += f", waiting for room ({text.printable(status.waiting_for_room)})"
    return line


def nodes(
    status: JobStatus, *, detailed: bool, all_nodes: bool = False, room: int = MOST_LISTED
) -> RenderableType:
    """A row for each node. A large job gets totals instead, and about `room` rows."""
    root = tree_of(status)
    rows = [("master", _cells(status.master))] if detailed else []
    rows += [(f"shard {shard.rank}", _cells(shard)) for shard in status.shards]
    if all_nodes or not _is_large(status):
        return _table([*rows, *_listed(root)], detailed)

    room = max(4, min(room, MOST_LISTED) - len(rows))
    troubled = needing_attention(status.workers)
    shown = troubled[: max(room // 3, room - len(status.relays) - 2)]
    rows += _summed_up(root, max(1, room - len(shown) - 2))
    rows += [(f"worker {worker.rank}", _cells(worker) | {"_why": why}) for worker, why in shown]
    lines = [census(status), _attention_line([why for _, why in troubled], len(shown))]
    return Group(*map(Text, lines), _table(rows, detailed))


def census(status: JobStatus) -> str:
    groups = {"worker": status.workers, "relay": status.relays}
    return "; ".join(
        f"{text.count(len(group), role)}: {_tally(each.state or 'unknown' for each in group)}"
        for role, group in groups.items()
        if group
    )


def one_line(status: JobStatus) -> str:
    """The whole job, however many workers: rates are summed, other figures averaged."""
    rate = sum(worker.steps_per_second or 0 for worker in status.workers)
    figures = text.figures(_merged_figures(_reporting(status)))
    line = ", ".join(filter(None, [headline(status), f"{rate:,.1f} steps/s", figures]))
    if _is_large(status) and (troubled := needing_attention(status.workers)):
        line += f", workers that need attention: {_tally(why for _, why in troubled)}"
    return line


def progress(status: JobStatus) -> float | None:
    """The mean of the `progress` that nodes report, if any does."""
    reported = _figures_by_name(_reporting(status)).get("progress", [])
    shares = [each for each in reported if isinstance(each, int | float) and math.isfinite(each)]
    return statistics.fmean(min(1, max(0, share)) for share in shares) if shares else None


def _is_large(status: JobStatus) -> bool:
    return len(status.workers) + len(status.relays) > MOST_LISTED


def _listed(root: Branch) -> Iterator[_Row]:
    for branch in root.walk():
        if branch is not root:
            yield _relay_row(branch)
        for worker in branch.workers:
            yield "  " * branch.depth + f"worker {worker.rank}", _cells(worker)


def _summed_up(root: Branch, most_relays: int) -> Iterator[_Row]:
    """The relays nearest the master. Of those as near, the ones that have gone come first."""
    _, *relays = root.walk()
    by_interest = sorted(relays, key=lambda each: (each.depth, each.node.state not in _ABSENT))
    shown, hidden = set(by_interest[:most_relays]), by_interest[most_relays:]
    yield from (_relay_row(branch) for branch in relays if branch in shown)
    if hidden:
        yield text.count(len(hidden), "more relay"), {}
    workers = root.all_workers
    traffic = {
        key: sum(getattr(w, key) for w in workers) for key in ("bytes_sent", "bytes_received")
    }
    yield "all workers", _totals(workers) | traffic | {"figures": _merged_figures(workers)}


def _relay_row(branch: Branch) -> _Row:
    name = "  " * (branch.depth - 1) + f"relay {branch.node.rank}"
    return name, _cells(branch.node) | _totals(branch.all_workers)


def _totals(workers: Sequence[NodeStatus]) -> dict[str, Any]:
    return {
        "_workers": len(workers),
        "steps": sum(worker.steps for worker in workers),
        "steps_per_second": sum(worker.steps_per_second or 0 for worker in workers),
    }


def _attention_line(reasons: list[str], shown: int) -> str:
    if not reasons:
        return "no worker needs attention"
    line = f"workers that need attention: {_tally(reasons)}"
    return line if shown == len(reasons) else f"{line}; `voidps status --all` lists every node"


def _tally(words: Iterable[str]) -> str:
    return ", ".join(f"{count:,} {word}" for word, count in Counter(words).most_common())


def _cells(node: NodeStatus) -> dict[str, Any]:
    return {key: getattr(node, key, None) for _, key, _ in _COLUMNS if not key.startswith("_")}


def _table(rows: list[_Row], detailed: bool) -> Table:
    def has(cells: dict[str, Any], key: str) -> bool:
        return cells.get(key) not in (None, "", {})

    columns = [
        (heading, key, show)
        for heading, key, show in _COLUMNS
        if (detailed or key not in _DETAILS) and any(has(cells, key) for _, cells in rows)
    ]
    table = Table(box=None, pad_edge=False, show_header=bool(rows))
    table.add_column("node", no_wrap=True)
    for heading, key, _ in columns:
        table.add_column(heading, justify="left" if key in _WORDS else "right", overflow="fold")
    for name, cells in rows:
        texts = [show(cells[key]) if has(cells, key) else "" for _, key, show in columns]
        table.add_row(Text(text.printable(name)), *map(Text, texts))
    return table


def _reporting(status: JobStatus) -> list[NodeStatus]:
    return [*status.workers, *status.shards, status.master]


def _merged_figures(reporters: Iterable[NodeStatus]) -> dict[str, Any]:
    merged = {}
    for name, values in _figures_by_name(reporters).items():
        if words := [value for value in values if not isinstance(value, int | float)]:
            merged[name] = words[0]  # such as "nan", which no mean should hide
        elif name != "progress":
            merged[name] = sum(values) / (1 if name.endswith("_per_second") else len(values))
    return merged


def _figures_by_name(reporters: Iterable[NodeStatus]) -> dict[str, list[Any]]:
    found: dict[str, list[Any]] = {}
    for node in reporters:
        if node.state not in _ABSENT:
            for name, value in node.figures.items():
                found.setdefault(name, []).append(value)
    return found
