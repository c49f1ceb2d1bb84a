"""What every benchmark shares: its command line, its tables, and a tiny size for the tests.

A benchmark is a set of named rows. With VOIDPS_BENCHMARK_TINY=1 each runs for only a moment, and
its figures mean nothing.
"""

import argparse
import importlib.util
import os
import time
from pathlib import Path

TINY = bool(os.environ.get("VOIDPS_BENCHMARK_TINY"))


class Unavailable(Exception):
    """This machine lacks something that the row needs."""


def sized(full, tiny):
    return tiny if TINY else full


def require(package):
    if importlib.util.find_spec(package) is None:
        raise Unavailable(f"{package} is missing: install the extra `benchmarks`")


def dictionary(name):
    """The file of Debian's package dict-NAME. Elsewhere, DICTD names the folder that holds it."""
    path = Path(os.environ.get("DICTD", "/usr/share/dictd"), f"{name}.dict.dz")
    if not path.exists():
        raise Unavailable(f"{path} is missing: install Debian's dict-{name}, or set DICTD")
    return path


def parser(description):
    return argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )


def run_rows(parser, rows, prepare=lambda options: options):
    """Call the rows that the command line names, or else all, with `prepare(options)`."""
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"{', '.join(rows)}; default: all")
    options = parser.parse_args()
    if unknown := set(options.rows) - rows.keys():
        parser.error(f"there is no row {unknown.pop()}; there are {', '.join(rows)}")
    names, argument = options.rows or rows, prepare(options)
    for name in names:
        print(f"\n## {name}", flush=True)
        try:
            rows[name](argument)
        except Unavailable as reason:
            if options.rows:
                raise SystemExit(str(reason)) from None
            print(f"skipped: {reason}", flush=True)


def seconds_of(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def header(*columns):
    print()
    line(*columns)
    line(*["---"] * len(columns))


def line(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)
