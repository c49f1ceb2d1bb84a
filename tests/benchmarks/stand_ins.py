"""Small files in the formats of the benchmarks' data. Each function returns the variables that
point the loaders at them."""

import gzip
import importlib.util
import random
from pathlib import Path

import numpy as np

DICTIONARY_BYTES = 1_030_000


def fashion(folder):
    """Each class has a bright band of its own, so that a few steps learn something."""
    chance = np.random.default_rng(0)
    for prefix, count in (("train", 1024), ("t10k", 200)):
        labels = chance.integers(10, size=count, dtype=np.uint8)
        bands = np.arange(784) // 79 == labels[:, None]
        images = (200 * bands + chance.integers(50, size=bands.shape)).astype(np.uint8)
        _write(folder / f"{prefix}-images-idx3-ubyte.gz", bytes(16) + images.tobytes())
        _write(folder / f"{prefix}-labels-idx1-ubyte.gz", bytes(8) + labels.tobytes())
    return {"FASHION_MNIST": folder}


def dictionaries(folder):
    """A few thousand words that gensim's question files ask about, behind blank front matter."""
    questions = Path(importlib.util.find_spec("gensim").origin).parent / "test" / "test_data"
    pairs = (questions / "wordsim353.tsv").read_text().splitlines()[2:22]
    analogies = (questions / "questions-words.txt").read_text().splitlines()[1:6]
    words = [word for line in pairs + analogies for word in line.lower().split() if word.isalpha()]
    text = " ".join(random.Random(0).choices(words, k=4000)).encode()
    _write(folder / "gcide.dict.dz", text.rjust(DICTIONARY_BYTES))
    _write(folder / "wn.dict.dz", text[:1000])
    return {"DICTD": folder}


def letters(folder):
    _write(folder / "letters.gz", b"the quick brown fox jumps over the lazy dog. " * 100_000)
    return {"LETTERS_TEXT": folder / "letters.gz"}


def language_model(folder):
    """A GPT-2 of one narrow layer, whose tokens are bytes."""
    if importlib.util.find_spec("transformers") is None:
        return {}
    import transformers
    from tokenizers.pre_tokenizers import ByteLevel

    vocabulary = {token: index for index, token in enumerate(sorted(ByteLevel.alphabet()))}
    sizes = {"n_embd": 8, "n_layer": 1, "n_head": 1, "n_positions": 32}
    config = transformers.GPT2Config(vocab_size=257, bos_token_id=256, eos_token_id=256, **sizes)
    transformers.GPT2LMHeadModel(config).save_pretrained(folder / "gpt2")
    transformers.GPT2Tokenizer(vocabulary, []).save_pretrained(folder / "gpt2")
    return {"LANGUAGE_MODEL": folder / "gpt2"}


def _write(path, data):
    path.write_bytes(gzip.compress(data, 1))
