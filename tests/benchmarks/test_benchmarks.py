"""Every row of every benchmark runs at its tiny size, on stand-in data, and prints its figures."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.benchmarks import stand_ins

ROOT = Path(__file__).parents[2]
N = r"[-+]?\d[\d,]*(?:\.\d+)?"
LEARNT = r"(?:[5-9]\d|100)\.\d+"  # percent of the stand-in images, where chance gives 10

# For each benchmark, what each of its rows has to print. N is a number.
PRINTS = {
    "accuracy": {"accuracy": "| mean | LEARNT | LEARNT | N | N |"},
    "averaging": {
        "averager": "outer_nesterov: N ms and N sets; np.average N ms",
        "master": "N MB with 2 workers, N MB with 3: N times",
        "accuracy": "outer_nesterov: LEARNT%; dense LEARNT%",
        "push-pull": "averaging: N ms; a Ray actor N ms",
    },
    "ddp": {
        "start": "a first, tiny job: N s",
        "scores": "| PowerSGD rank 4 | N | N |",
        "share": "| streaming,frequency=2 | N | N | N% | N% | N | N | N |",
        "time-to-loss": "| streaming | 18 | N | N |",
        "delayed": "| streaming | N | N | N% | N% | N | N% | N% |",
        "sites": "| the master at one site | N | N | N% | N% | N | N | N |",
        "rounds": "| 3 workers | N | N | N | N |",
        "slow": "| PowerSGD rank 4 | N | N | N | N |",
        "unshaped": "| streaming | N | N | N | N | N s, N MB |",
        "straggler": "| streaming | N steps/s | N steps/s | N |",
        "master": "| MB at the master, whole run | N |",
        "accuracy": "| cnn-4-sgd | streaming | LEARNT | LEARNT | N |",
        "wild": "times the rate | LEARNT | LEARNT |",
        "language": "| streaming | N | N | N% | N | N | N | N |",
        "faults": "| a worker and the master killed | LEARNT | LEARNT |",
        "plot": "wrote plot.png",
    },
    "elastic": {
        "once": "| 0 | 0 | 1209 of 1209 |",
        "killed": "| 0 | N | 0 | 1209 of 1209 |",
        "stopped": "| 0 | 0 | 1209 of 1209 |",
        "straggler": "| N, N, N, N | N | N | N% |",
    },
    "embedding": {"lag": "| median | N | N | N | N |"},
    "encoding": {"threshold": "N bytes an update"},
    "faults": {
        "adoption": "| streaming | 1 | worker 0 | N | 40 | exact |",
        "chaos": "N updates: sums exact, copies identical",
        "recovery": "training again after N s",
        "relays": "| streaming | N | N | N | N | N | N | exact |",
        "scale": "N KB received; finished, identical: True",
        "soak": "N snapshots",
    },
    "gpu_step": {"step": "N times the plain step"},
    "launch": {
        "start": "has made a step: N s warm, N s cold",
        "ray": "a step: N ms local, N ms on Ray",
        "kill": "| a Ray cluster | N | N |",
    },
    "links": {
        "slow-worker": "| streaming | N | N | N | N |",
        "large-model": "the finish moves N of the model up and N down",
    },
    "libraries": {
        "trainer": "| 0 | N | N | N% | 0 | 0 |",
        "lightning": "| 0 | N | N | N% | 0 | 0 |",
        "lora": "| Trainer's own | N | N |",
    },
    "memory": {
        "threshold": "worker N M (N M joining), master N M",
        "exact": "sync() N ms, N ns a parameter",
    },
    "quantising": {"fragments": "6,000     1"},
    "release": {
        row: f"| {row} | N | N | N | N to N |"
        for row in ("sharing", "exact", "averaging", "torch", "request")
    },
    "stops": dict.fromkeys(
        ("streaming", "gradient_sharing", "averaging"), "| stopped 1 times | N | 1 of 1 | 0 | 0 |"
    ),
    "tree": {
        "thousand": "| 7 workers | 4 | N | N | N | N | N | N | N | N | identical |",
        "fan-out": "| 2 relays | N | N | identical |",
    },
    "wire": {
        "request": "nodes / zmq.asyncio echo: N",
        "ray": "nodes / Ray actor: N",
        "bulk": "rate, nodes / PlainSocketOneBuffer: N",
    },
    "word2vec": {
        "speed": "N s against N s, N times as fast",
        "start": "N s the first time, N s after that",
        "cores": "| 50 | N | N | N | N |",
        "quality": "WordSim-353 N, analogies N%",
        "update": "| cbow | voidps | 100.00% | N | N% |",
        "traffic": "400 dimensions: N bytes a word",
        "memory": "'shard': N",
        "length": "N times the time",
    },
}
FLAGS = {
    "ddp": ["--picture", "plot.png"],
    "release": ["--revision", "HEAD"],
    "word2vec": ["--reuse"],  # the row `speed` has run the command that `quality` scores
}
# Only the extra `benchmarks`, a right to make namespaces, or git's history may be missing.
EXCUSES = "the extra `benchmarks`|network namespace|git cannot export"


@pytest.mark.lengthy
@pytest.mark.timeout(400)  # three run at once
@pytest.mark.parametrize("benchmark", PRINTS)
def test_each_row_prints_its_figures(benchmark, tmp_path, subtests):
    variables = stand_ins.fashion(tmp_path) | stand_ins.dictionaries(tmp_path)
    if benchmark in ("ddp", "libraries"):
        variables |= stand_ins.language_model(tmp_path) | stand_ins.letters(tmp_path)
    if benchmark == "stops":
        variables |= stand_ins.letters(tmp_path)
    variables |= {
        "VOIDPS_BENCHMARK_TINY": "1",
        "VOIDPS_BENCHMARK_RESULTS": tmp_path / "results.jsonl",
        "PYTHONPATH": f"{ROOT}:{os.environ['PYTHONPATH']}",
        "OMP_NUM_THREADS": "1",
        "HF_HUB_OFFLINE": "1",
    }
    ran = subprocess.run(
        [sys.executable, "-m", f"benchmarks.{benchmark}", *FLAGS.get(benchmark, [])],
        cwd=tmp_path,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
    _, *parts = re.split(r"^## (.*)\n", ran.stdout, flags=re.MULTILINE)
    printed = dict(zip(parts[::2], parts[1::2], strict=True))
    assert list(printed) == list(PRINTS[benchmark])
    for row, expected in PRINTS[benchmark].items():
        with subtests.test(row):
            if excuse := re.search(f"^skipped: (.*(?:{EXCUSES}).*)", printed[row], re.MULTILINE):
                pytest.skip(excuse[1])
            pattern = re.sub(r"\b(N|LEARNT)\b", lambda m: globals()[m[1]], re.escape(expected))
            assert re.search(pattern, printed[row]), printed[row]


def test_the_letters_example_learns(tmp_path):
    command = [sys.executable, "-m", "voidps", "run", ROOT / "configs" / "letters.yaml"]
    settings = [f"output={tmp_path / 'run'}", "workers=1", "args=--steps 60 --width 16"]
    ran = subprocess.run(
        command + [f"--set={setting}" for setting in settings],
        env=os.environ | stand_ins.letters(tmp_path),
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert float(re.search(f"held-out loss: ({N})", ran.stdout)[1]) < 4  # ln 95 is 4.55


def test_every_module_belongs_to_a_benchmark_that_is_run():
    sources = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts): path.read_text()
        for path in (ROOT / "benchmarks").rglob("*.py")
        if path.stem != "__init__"
    }
    reached = [m for m in sources if m.removesuffix(".__main__").partition(".")[2] in PRINTS]
    for module in reached:  # it grows on the way
        for other in sources.keys() - reached:
            package, _, name = other.rpartition(".")
            if re.search(rf"\b{other}\b|from {package} import .*\b{name}\b", sources[module]):
                reached.append(other)
    assert not sources.keys() - reached
