"""The manual's code runs, and its links lead somewhere."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
GUIDES = [
    "README.md",
    "docs/getting-started.md",
    "docs/gradient-sharing.md",
    "docs/word2vec.md",
    "docs/gensim.md",
    "docs/writing-a-driver.md",
    "docs/embedding.md",
]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("guide", GUIDES)
def test_a_guide_can_be_followed(guide, tmp_path):
    """A block that opens with a file's name is saved. Other whole programs and commands are run."""
    words = ["king", *(f"word{number}" for number in range(40))]
    (tmp_path / "corpus.txt").write_text(f"{' '.join(words)}\n" * 20)
    commands = []
    for language, code in BLOCK.findall((ROOT / guide).read_text()):
        if named := re.match(r"# (\S+\.(py|yaml))\n", code):
            (tmp_path / named[1]).write_text(code)
        elif language == "python" and "    ...\n" not in code:
            commands.append(["-c", code])
        elif language == "sh" and not code.startswith("make "):
            commands += [["-m", *shlex.split(line, comments=True)] for line in code.splitlines()]
    assert commands
    for command in commands:
        ran = subprocess.run(
            [sys.executable, *command],
            cwd=tmp_path,
            env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
            capture_output=True,
            text=True,
        )
        assert ran.returncode == 0, ran.stdout + ran.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    prose = BLOCK.sub("", page.read_text())
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
