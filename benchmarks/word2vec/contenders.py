"""Whole commands that turn a corpus into a file of vectors."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass

from benchmarks.word2vec.workload import SETTINGS, dictionary_corpus

VOIDPS = [sys.executable, "-m", "voidps"]
ONE_BLAS_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def flags(settings):
    return [f"--{key.replace('_', '-')}={value}" for key, value in settings.items()]


def timed(command, cores=None, **variables):
    """Seconds until the command has ended, on the first `cores` of this process's."""
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    start = time.perf_counter()
    result = subprocess.run(
        command,
        env=os.environ | ONE_BLAS_THREAD | variables,
        preexec_fn=lambda: os.sched_setaffinity(0, allowed),
        capture_output=True,
        text=True,
    )
    if result.returncode:
        raise SystemExit(f"{command} failed:\n{result.stderr}")
    return time.perf_counter() - start


def script(library, source, corpus, vectors, settings):
    keywords = {"vector_size" if key == "dimensions" else key: settings[key] for key in settings}
    module = "benchmarks.word2vec.script"
    return [sys.executable, "-m", module, library, source, corpus, vectors, json.dumps(keywords)]


@dataclass(frozen=True)
class Contender:
    program: str
    model: str
    width: int = 2
    """Threads, or shards."""
    way: str = "file"
    """`file`, `list` or, for voidps, `shards`. From a file, voidps is the command."""
    hs: bool = False

    def __str__(self):
        return f"{self.program}-{self.model}-{'hs' if self.hs else 'ns'}-{self.way}-{self.width}"

    def vectors(self, folder, seed=1):
        return folder / f"{self}-seed-{seed}.bin"

    def run(self, folder, cores=None, seed=1):
        command = self._command(dictionary_corpus(folder), self.vectors(folder, seed), seed)
        return timed(command, cores)

    def _command(self, corpus, vectors, seed):
        settings = SETTINGS | {"negative": 0 if self.hs else 5, "seed": seed}
        if self.program == "voidps" and self.way != "list":
            switches = ["--cbow"] * (self.model == "cbow") + ["--hs"] * self.hs
            settings["shards" if self.way == "shards" else "threads"] = self.width
            return [*VOIDPS, "word2vec", corpus, "-o", vectors, *switches, *flags(settings)]
        settings |= {"sg": int(self.model == "skipgram"), "hs": int(self.hs), "workers": self.width}
        return script(self.program, self.way, corpus, vectors, settings)
