"""metrics.jsonl, which never outgrows `LIMIT`. All functions block.

A line is the job's status at one time, with the `reports` that came in since the line before.
A full file is thinned evenly over the whole run, statuses first, so no stretch of it goes missing.
"""

import bisect
import json
from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from voidps.node.storage.output import append_whole, write_atomically

LIMIT = 64 << 20
_STATUS_SHARE, _REPORT_SHARE = 1 / 8, 1 / 2
"""Of `LIMIT`, what each may take up after thinning."""

_PUNCTUATION = len(', "reports": []\n')

Json = dict[str, Any]


class _Item(NamedTuple):
    time: float
    series: Hashable
    text: str


def append_line(path: Path, status: Json, reports: list[Json]) -> None:
    text = _line(json.dumps(status), [json.dumps(report) for report in reports])
    if (path.stat().st_size if path.exists() else 0) + len(text) > LIMIT:
        write_atomically(path, _thinned(path, text))
    else:
        # A power cut may have left half a line, which must not spoil this one.
        append_whole(path, (text if _tail(path, 1) in b"\n" else "\n" + text).encode())


def last_status(path: Path) -> Json | None:
    return next((_split(line)[0] for line in _parse(_tail(path, 4 << 20).splitlines()[::-1])), None)


def _tail(path: Path, count: int) -> bytes:
    if not path.exists():
        return b""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - count))
        return file.read()


def _line(status: str, reports: list[str]) -> str:
    return f'{status[:-1]}, "reports": [{", ".join(reports)}]}}\n'


def _parse(lines: Iterable[str | bytes]) -> Iterator[Json]:
    for text in lines:
        try:
            line = json.loads(text)
        except ValueError:
            continue
        if isinstance(line, dict) and "time" in line:
            yield line


def _split(line: Json) -> tuple[Json, list[Json]]:
    return line, line.pop("reports", [])


def _thinned(path: Path, newest: str) -> str:
    statuses, reports = [], []
    with path.open("a+b") as file:
        file.seek(0)
        for status, reported in map(_split, _parse([*file, newest])):
            statuses.append(_Item(status["time"], None, json.dumps(status)))
            for each in reported:
                series = (each["role"], each["rank"], *each["figures"])
                reports.append(_Item(each["time"], hash(series), json.dumps(each)))
    statuses = _thin(statuses, LIMIT * _STATUS_SHARE) or statuses[-1:]
    times = [status.time for status in statuses]
    beside: list[list[str]] = [[] for _ in statuses]
    for report in _thin(reports, LIMIT * _REPORT_SHARE):
        beside[min(bisect.bisect_left(times, report.time), len(times) - 1)].append(report.text)
    return "".join(map(_line, (status.text for status in statuses), beside))


def _thin(items: list[_Item], budget: float) -> list[_Item]:
    """Of each series, the last in each stretch of time. The stretch doubles until they fit.

    A rare series, such as an hourly evaluation, so stays whole beside a loss for every step.
    """
    stretch = 1
    while sum(len(item.text) + _PUNCTUATION for item in items) > budget:
        last = {(item.series, item.time // stretch): index for index, item in enumerate(items)}
        items = [items[index] for index in sorted(last.values())]
        if stretch > items[-1].time:
            items = items[len(items) // 2 + 1 :]  # even one of each series is too much
        stretch *= 2
    return items
