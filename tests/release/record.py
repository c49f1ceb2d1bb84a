"""Wrote tests/fixtures/release-0.1.0, with the package of commit f79b90c. Never run it on later
code: what it writes is the promise that later code is held to.

    git worktree add ../released f79b90c
    PYTHONPATH=../released:tests python -P -m release.record
"""

import json
import random
import tempfile
from pathlib import Path

from safetensors.numpy import save_file

from voidps.testing import run_simulated

from . import runs, surface


def write_json(path, data):
    path.write_text(json.dumps(data, indent=1) + "\n")


def write_corpus():
    chance = random.Random(0)
    lines = (
        " ".join(f"{topic}{chance.randrange(8)}" for _ in range(10)) + "\n"
        for topic in chance.choices("abc", k=80)
    )
    (runs.FIXTURES / "corpus.txt").write_text("".join(lines))


def write_run(name):
    folder = runs.FIXTURES / name
    folder.mkdir()
    run_simulated(runs.interrupt(name, folder / "run"))
    (folder / "run" / "metrics.jsonl").unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        for observe in (runs.save_again, runs.resume):
            arrays, facts = run_simulated(observe(name, Path(scratch)))
            save_file(arrays, folder / f"{observe.__name__}.safetensors")
            write_json(folder / f"{observe.__name__}.json", facts)


if __name__ == "__main__":
    for part in (surface.names, surface.commands, surface.settings, surface.plugins):
        write_json(runs.FIXTURES / f"{part.__name__}.json", part())
    write_corpus()
    for job in runs.JOBS:
        write_run(job)
