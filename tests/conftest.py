"""What keeps the whole suite short on two cores."""

import gc
import os
from pathlib import Path

import pytest


def pytest_configure():
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # BLAS's idle threads spin on the other core
    paths = [os.environ.get("PYTHONPATH"), str(Path(__file__).with_name("startup"))]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The imported libraries are a million objects, which no collection need look at."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_collection_modifyitems(config, items):
    """Put the lengthy tests at the head of each process's share, so that none is left for last."""
    shares = getattr(config, "workerinput", {}).get("workercount", 1)
    lengthy = [item for item in items if item.get_closest_marker("lengthy")]
    for item in lengthy:
        items.remove(item)
    total = len(items) + len(lengthy)
    for share in range(shares):
        head = total * share // shares
        items[head:head] = lengthy[share::shares]
