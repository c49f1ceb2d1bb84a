"""The shape that docs/architecture.md promises. import-linter checks the layers."""

import ast
import graphlib
import importlib
import re
from collections import defaultdict
from pathlib import Path

import grimp
import pytest

import voidps

ROOT = Path(voidps.__file__).parent
SOURCES = {path: ast.parse(path.read_text()) for path in ROOT.rglob("*.py")}
DRIVERS = ["streaming", "sharing", "averaging", "word2vec"]


def imports():
    """Type-only imports and those inside functions included."""
    graph = grimp.build_graph("voidps", cache_dir=None)
    return {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}


def test_no_modules_import_each_other_in_a_circle():
    graph = imports()
    assert "voidps.replica.worker.worker" in graph["voidps.replica.worker.role"]
    graphlib.TopologicalSorter(graph).prepare()


def test_no_folders_import_each_other_in_a_circle():
    between_siblings = defaultdict(set)
    for importer, imported in imports().items():
        for ours, theirs in ((importer.split("."), name.split(".")) for name in imported):
            for depth, (one, other) in enumerate(zip(ours, theirs, strict=False), 1):
                if one != other:
                    between_siblings[".".join(ours[:depth])].add(".".join(theirs[:depth]))
                    break
    assert "voidps.replica.log" in between_siblings["voidps.replica.master"]
    graphlib.TopologicalSorter(between_siblings).prepare()


def test_each_folder_is_small_and_says_what_it_is_for():
    for folder in {path.parent for path in SOURCES}:
        assert len(list(folder.glob("*.py"))) <= 15, folder
        assert ast.get_docstring(SOURCES[folder / "__init__.py"]), folder


def test_no_two_classes_share_a_name():
    homes = defaultdict(list)
    for path, tree in SOURCES.items():
        for node in tree.body:
            if isinstance(node, ast.ClassDef):
                homes[node.name.lstrip("_")].append(path.name)
    # It has an async face and a blocking one.
    assert [name for name in homes if len(homes[name]) > 1] == ["ModelParameterServer"]


@pytest.mark.parametrize("driver", DRIVERS)
def test_a_built_in_driver_imports_only_public_names(driver):
    public = ("voidps", "voidps.replica", "voidps.compression", "voidps.compression.jit")
    trees = [tree for path, tree in SOURCES.items() if path.is_relative_to(ROOT / driver)]
    assert trees
    for node in (node for tree in trees for node in ast.walk(tree)):
        if isinstance(node, ast.Import):
            assert not any(alias.name.startswith("voidps.") for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and re.match(rf"voidps(?!\.{driver})", node.module):
            assert node.module in public
            exported = importlib.import_module(node.module).__all__
            assert {alias.name for alias in node.names} <= set(exported)
