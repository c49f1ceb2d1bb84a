"""The dictionary workload: GCIDE and WordNet, from Debian's dict-gcide and dict-wn."""

import gzip
import re

from benchmarks.harness import dictionary

SETTINGS = {"dimensions": 100, "window": 5, "min_count": 5, "sample": 1e-4, "epochs": 3}
LINE_TOKENS = 1000


def write_lines(path, tokens):
    starts = range(0, len(tokens), LINE_TOKENS)
    path.write_text("".join(" ".join(tokens[at : at + LINE_TOKENS]) + "\n" for at in starts))


def dictionary_corpus(folder):
    path = folder / "dictionary.txt"
    if not path.exists():
        tokens = []
        for source in map(dictionary, ["gcide", "wn"]):
            text = gzip.decompress(source.read_bytes()).decode("latin-1")
            tokens += re.findall("[a-z]+", re.sub(r"\[[^\]]*\]|\\[^\\\n]*\\", " ", text).lower())
        write_lines(path, tokens)
    return path
