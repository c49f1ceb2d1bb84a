"""Compiles the drivers' kernels once, which the first jobs would else do in every process."""

import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.kernels import load_kernels
from voidps.word2vec import Word2Vec


def load_word2vec_kernels(corpus):
    """Those of threads, and then those of shards."""
    corpus.write_text("the quick brown fox jumps over the lazy dog\n" * 50)
    Word2Vec(corpus_file=str(corpus), hs=1)
    command = [sys.executable, "-m", "voidps", "word2vec", corpus, "--shards=1", "-o", "out.bin"]
    ran = subprocess.run(command, cwd=corpus.parent, capture_output=True, text=True)
    if ran.returncode:
        sys.exit(ran.stdout + ran.stderr)


if __name__ == "__main__":
    for driver in ("streaming", "gradient_sharing"):
        load_kernels({driver: {}})
    with tempfile.TemporaryDirectory() as folder:
        load_word2vec_kernels(Path(folder, "corpus.txt"))
