"""Compiles the drivers' kernels once, which the first jobs would else do in every process."""

import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.kernels import load_kernels

if __name__ == "__main__":
    for driver in ("streaming", "gradient_sharing"):
        load_kernels({driver: {}})
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "corpus.txt").write_text("the quick brown fox jumps over the lazy dog\n" * 50)
        command = [sys.executable, "-m", "voidps", "word2vec", "corpus.txt", "-o", "vectors.bin"]
        ran = subprocess.run([*command, "--shards=1"], cwd=folder, capture_output=True, text=True)
    if ran.returncode:
        sys.exit(ran.stdout + ran.stderr)
