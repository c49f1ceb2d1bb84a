"""The guard holds a wild worker back, and nobody else."""

from tests.simulation.scenario import WILD

_HARMLESS = ("cut", "full disk")


def wild_parts(page):
    return [part for part in page.parts if abs(part.change).max() > WILD / 16]


def check_guard(world):
    scenario, held_back = world.scenario, world.books.held_back
    if scenario.mode.startswith("exact"):
        assert not held_back, "the guard has touched an exact job"
        return
    honest = held_back - {scenario.wild_rank}
    assert not honest, f"the honest workers {honest} were held back"
    if scenario.wild_rank is None:
        return
    for page in filter(wild_parts, world.books.pages):
        assert len(_witnesses(page, scenario.wild_rank)) < 2, "a wild update passed two witnesses"
        assert not _is_calm(world), "a wild update passed in a job without a fault"
    if _is_calm(world) and scenario.scripts[scenario.wild_rank].steps:
        assert world.summary["held_back"] == [scenario.wild_rank], "the wild rank is not named"
    world.events["wild worker held back"] += bool(held_back)


def _witnesses(page, wild_rank):
    """The ranks that this master had published before it took the wild update in."""
    taken_at = max(part.taken_at for part in wild_parts(page))
    pages = [each for each in page.history() if each.master is page.master and each.at < taken_at]
    return {part.rank for each in pages for part in each.parts if part.change.any()} - {wild_rank}


def _is_calm(world):
    """Whether two honest workers were sure to send something soon after the wild one."""
    scripts = world.scenario.scripts[: world.scenario.workers]
    busy = [s for s in scripts if 0 < s.step_size < WILD and 0 < s.steps * s.step_seconds < 1.5]
    return len(busy) >= 2 and all(fault.kind in _HARMLESS for fault in world.struck)
