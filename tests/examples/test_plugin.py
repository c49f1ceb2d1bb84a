import ast
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import voidps

PLUGIN = Path(__file__).parents[2] / "examples" / "plugin"


def test_the_plugin_imports_only_public_names():
    for node in ast.walk(ast.parse((PLUGIN / "voidps_logistic.py").read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("voidps"):
            assert node.module == "voidps"
            assert {alias.name for alias in node.names} <= set(voidps.__all__)


def test_the_plugin_trains_under_its_entry_point(tmp_path):
    job = shutil.copytree(PLUGIN, tmp_path / "plugin")
    # What pip would write, beside the job file, whose folder is on the import path.
    groups = tomllib.loads((job / "pyproject.toml").read_text())["project"]["entry-points"]
    [(name, target)] = groups["voidps.trainers"].items()
    (info := job / "voidps_logistic-0.1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: voidps-logistic\nVersion: 0.1.0\n")
    (info / "entry_points.txt").write_text(f"[voidps.trainers]\n{name} = {target}\n")
    command = [sys.executable, "-m", "voidps", "run", job / "job.yaml"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    accuracies = [float(found) for found in re.findall(r"test accuracy ([\d.]+)%", printed)]
    assert len(accuracies) == 2
    assert min(accuracies) > 85
