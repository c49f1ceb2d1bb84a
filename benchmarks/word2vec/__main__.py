"""python -m benchmarks.word2vec [PART ...]"""

import argparse
from pathlib import Path

from benchmarks.word2vec.quality import quality
from benchmarks.word2vec.scale import length, memory, traffic
from benchmarks.word2vec.speed import PAIRS, speed, start

PARTS = {part.__name__: part for part in (speed, start, quality, traffic, memory, length)}

parser = argparse.ArgumentParser(description="Word2vec beside gensim.")
parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; default: all")
parser.add_argument("--folder", type=Path, default=Path("runs/benchmarks/word2vec"))
parser.add_argument("--rounds", type=int, default=3, help="of each speed comparison")
parser.add_argument("--only", action="append", choices=PAIRS, help="one speed comparison")
parser.add_argument("--reuse", action="store_true", help="score vectors left in the folder")
arguments = parser.parse_args()
if unknown := set(arguments.parts) - set(PARTS):
    parser.error(f"there is no part {unknown.pop()}")
arguments.folder.mkdir(parents=True, exist_ok=True)
for name in arguments.parts or PARTS:
    PARTS[name](arguments.folder.resolve(), arguments)
