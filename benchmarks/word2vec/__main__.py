"""Word2vec beside gensim."""

from pathlib import Path

from benchmarks import harness
from benchmarks.word2vec.cores import cores
from benchmarks.word2vec.quality import quality
from benchmarks.word2vec.scale import length, memory, traffic
from benchmarks.word2vec.speed import PAIRS, speed, start
from benchmarks.word2vec.updating import update


def with_folder(arguments):
    arguments.folder.mkdir(parents=True, exist_ok=True)
    arguments.folder = arguments.folder.resolve()
    return arguments


def main():
    parser = harness.parser(__doc__)
    add = parser.add_argument
    add("--folder", type=Path, default=Path("runs/benchmarks/word2vec"))
    add("--seed", type=int, action="append", help="one round of each speed comparison; default 1-3")
    add("--only", action="append", choices=PAIRS, help="one speed comparison")
    add("--reuse", action="store_true", help="score vectors left in the folder")
    rows = speed, start, cores, quality, update, traffic, memory, length
    harness.run_rows(parser, {row.__name__: row for row in rows}, with_folder)


if __name__ == "__main__":
    main()
