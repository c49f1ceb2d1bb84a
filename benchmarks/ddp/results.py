"""Tables, and a file of finished runs so that a long row can be measured in pieces."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

KEPT = Path("runs/benchmarks/ddp.jsonl")


def kept(key: str, measure: Callable[[], Any], *, reuse: bool) -> Any:
    """The latest result under `key` if there is one and it may be reused; else a new one."""
    if reuse and KEPT.exists():
        results = dict(json.loads(line) for line in KEPT.read_text().splitlines())
        if key in results:
            return results[key]
    result = measure()
    KEPT.parent.mkdir(parents=True, exist_ok=True)
    with KEPT.open("a") as file:
        print(json.dumps([key, result]), file=file)
    return result


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(columns: Sequence[str]) -> None:
    print()
    row(*columns)
    row(*["---"] * len(columns))


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"
