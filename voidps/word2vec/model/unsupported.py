"""What gensim takes and voidps does not. None of it is ever ignored."""

import difflib
from collections.abc import Collection, Mapping
from typing import Any

from voidps import ConfigurationError

# Each with gensim's default, which is accepted, and with what to do instead.
_FIXED: dict[str, tuple[Any, str]] = {
    "max_vocab_size": (None, "every token is counted; `max_final_vocab` limits the model's words"),
    "cbow_mean": (1, "CBOW always takes the mean of the context"),
    "hashfxn": (hash, "`seed` alone decides the first values"),
    "null_word": (0, "there is no padding word"),
    "batch_words": (10_000, "voidps sizes its batches itself"),
    "queue_factor": (2, "voidps sizes its queues itself"),
    "word_count": (0, "`start_alpha` begins at a lower rate"),
    "dry_run": (False, "build the vocabulary of another model"),
    "mmap": (None, "`model.wv.save` writes vectors that gensim can map"),
}
_ADVICE = {
    "size": "it is now `vector_size`, as in gensim 4",
    "iter": "it is now `epochs`, as in gensim 4",
    "sentences": "it is now `corpus_iterable`, as in gensim 4",
    **dict.fromkeys(["min_n", "max_n", "bucket", "word_ngrams"], "voidps has no subwords"),
    **dict.fromkeys(["documents", "dm", "dm_mean", "dm_concat"], "voidps has no Doc2Vec"),
    **dict.fromkeys(
        ["separately", "sep_limit", "ignore", "pickle_protocol"],
        "a model is saved whole in one file, with no pickle",
    ),
}


def refuse_changes(**given: Any) -> None:
    for key, value in given.items():
        default, advice = _FIXED[key]
        if value != default:
            raise ConfigurationError(f"{key}={value!r} is not supported: {advice}")


def refuse_others(given: Mapping[str, Any], known: Collection[str] = ()) -> None:
    for key in given:
        close = difflib.get_close_matches(key, known, 1)
        advice = _ADVICE.get(key) or (close and f"did you mean `{close[0]}`?")
        raise ConfigurationError(f"`{key}` is not supported" + (f": {advice}" if advice else ""))
