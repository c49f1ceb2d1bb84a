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


@dataclass(frozen=True)
class Contender:
    program: str
    model: str
    width: int
    """Shards for voidps, threads for gensim."""
    hs: bool = False

    def vectors(self, folder):
        return folder / f"{self.program}-{self.model}-{'hs' if self.hs else 'ns'}-{self.width}.bin"

    def run(self, folder, cores=None):
        return timed(self._command(dictionary_corpus(folder), self.vectors(folder)), cores)

    def _command(self, corpus, vectors):
        settings = SETTINGS | {"negative": 0 if self.hs else 5}
        if self.program == "voidps":
            switches = ["--cbow"] * (self.model == "cbow") + ["--hs"] * self.hs
            settings["shards"] = self.width
            return [*VOIDPS, "word2vec", corpus, "-o", vectors, *switches, *flags(settings)]
        settings["vector_size"] = settings.pop("dimensions")
        settings |= {"sg": int(self.model == "skipgram"), "hs": int(self.hs), "workers": self.width}
        peer = "benchmarks.word2vec.gensim_peer"
        return [sys.executable, "-m", peer, corpus, vectors, json.dumps(settings)]
