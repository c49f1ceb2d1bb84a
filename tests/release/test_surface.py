"""Every name, signature, command, flag and setting of the release still stands."""

import json
import pkgutil
from importlib.metadata import entry_points

import pytest

from tests.release import surface
from tests.release.compatibility import breaks
from tests.release.runs import FIXTURES


def released(part):
    return json.loads((FIXTURES / f"{part}.json").read_text())


@pytest.mark.parametrize("part", [surface.names, surface.commands, surface.settings])
def test_nothing_of_the_release_has_gone_or_changed(part):
    assert not list(breaks(released(part.__name__), part()))


def test_commands_require_nothing_new():
    today = surface.commands()
    for command, known in released("commands").items():
        assert not [n for n, facts in today[command].items() if facts["required"] > (n in known)]


def test_entry_points_lead_to_the_same_objects():
    today = surface.plugins()
    for name, path in released("plugins").items():
        assert pkgutil.resolve_name(today[name]) is pkgutil.resolve_name(path)
    assert callable(entry_points(group="console_scripts")["voidps"].load())


@pytest.mark.parametrize(
    ("today", "is_compatible"),
    [
        ("def (a, b=1, new=None, *, c=2, other=3)", True),
        ("def (a=0, b=1, c=2)", True),
        ("async def (a, b=1, *, c=2)", False),
        ("def (a, new=None, b=1, *, c=2)", False),
        ("def (a, b=1, *, c=2, new)", False),
        ("def (a, b=5, *, c=2)", False),
        ("def (a, *, b=1, c=2)", False),
        ("def (a, /, b=1, *, c=2)", False),
        ("def (a, b=1)", False),
        ("attribute", False),
    ],
)
def test_a_signature_may_grow_and_do_nothing_else(today, is_compatible):
    assert (not list(breaks("def (a, b=1, *, c=2)", today))) == is_compatible
