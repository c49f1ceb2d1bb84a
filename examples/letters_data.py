"""The Letters workload's text and schedule, shared by the examples and the benchmarks.

The text is the GNU Collaborative International Dictionary of English, under the GPL. On Debian and
Ubuntu it is the package `dict-gcide`; elsewhere, set LETTERS_TEXT to a copy of gcide.dict.dz, or to
any other text of more than 4.2 million characters, plain or gzipped.
"""

import gzip
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

ALPHABET = 95  # The printable ASCII characters, from the space on.
CONTEXT = 48
BATCH_SIZE = 8
STEPS = 1000
WARM_UP_STEPS = 50

WINDOW = CONTEXT + 1  # The inputs, and the character that follows the last of them.
FRONT_MATTER_BYTES = 200_000
CHARACTERS = 4_000_000
BLOCK = 1000
HELD_OUT_EVERY = 20
SCORED_WINDOWS = 3


def load() -> tuple[np.ndarray, np.ndarray]:
    """The training text as one row of uint8 codes, and the held-out windows as int64 rows."""
    blocks = (np.frombuffer(_read(), np.uint8) - ord(" ")).reshape(-1, BLOCK)
    held_out = np.arange(len(blocks)) % HELD_OUT_EVERY == 0
    windows = blocks[held_out, : SCORED_WINDOWS * WINDOW].reshape(-1, WINDOW)
    return blocks[~held_out].ravel(), windows.astype(np.int64)


def batches(
    text: np.ndarray, rank: int, *, steps: int = STEPS, seed: int = 0, start: int = 0
) -> Iterator[tuple[int, np.ndarray]]:
    """One worker's (step, int64 windows from random places), from step `start` on."""
    for step in range(start, steps):
        places = np.random.default_rng([seed, rank, step]).integers(
            len(text) - CONTEXT, size=(BATCH_SIZE, 1)
        )
        yield step, text[places + np.arange(WINDOW)].astype(np.int64)


def decay(step: int, total_steps: int = STEPS) -> float:
    """The learning rate's factor: a linear warm-up, then a cosine from 1 to 0.02."""
    if step < WARM_UP_STEPS:
        return (step + 1) / WARM_UP_STEPS
    done = min((step - WARM_UP_STEPS) / max(total_steps - WARM_UP_STEPS, 1), 1)
    return 0.02 + 0.49 * (1 + math.cos(math.pi * done))


def _read() -> bytes:
    path = Path(os.environ.get("LETTERS_TEXT", "/usr/share/dictd/gcide.dict.dz"))
    if not path.is_file():
        raise SystemExit(f"{path} is missing: install dict-gcide, or set LETTERS_TEXT to a text")
    with path.open("rb") as file:
        gzipped = file.read(2) == b"\x1f\x8b"
    text = b""
    with (gzip.open if gzipped else open)(path, "rb") as file:
        file.seek(FRONT_MATTER_BYTES)
        while len(text) < CHARACTERS and (more := file.read(2 * CHARACTERS)):
            text = re.sub(rb"[^!-~]+", b" ", text + more)
    if len(text) < CHARACTERS:
        raise SystemExit(
            f"{path} is too short: Letters needs {CHARACTERS:,} characters after the first "
            f"{FRONT_MATTER_BYTES:,} bytes, and it has {len(text):,}"
        )
    return text[:CHARACTERS]
