"""Which of the tokens that were counted become a model's words."""

import operator
from collections.abc import Callable, Hashable, Iterable, Sequence

import numpy as np

from voidps import ConfigurationError
from voidps.word2vec.arrays import Longs
from voidps.word2vec.keywords import Keywords
from voidps.word2vec.words import Word

TrimRule = Callable[[Word, int, int], int | None]

_DISCARD, _KEEP = 1, 2  # gensim.utils.RULE_DISCARD and RULE_KEEP


def as_words(tokens: Iterable[Hashable]) -> list[Word]:
    """NumPy's strings and integers become Python's, which are equal to them."""
    return [token if type(token) is str else _as_word(token) for token in tokens]


def _as_word(token: Hashable) -> Word:
    if isinstance(token, str):
        return str.__str__(token)
    if isinstance(token, int | np.integer) and not isinstance(token, bool):
        return operator.index(token)
    raise ConfigurationError(
        f"a token is a string or an integer, not the {type(token).__name__} {token!r:.60}"
    )


def least_count(counts: Longs, keywords: Keywords) -> int:
    most = keywords.max_final_vocab
    if most is None or most >= len(counts):
        return keywords.min_count
    return max(keywords.min_count, int(np.sort(counts)[-most - 1]) + 1)


def choose(
    words: Sequence[Word], counts: Longs, keywords: Keywords, trim_rule: TrimRule | None
) -> Longs:
    """Their places, commonest first unless `sorted_vocab` is off."""
    least = least_count(counts, keywords)
    is_kept = counts >= least
    if trim_rule is not None:
        for at, (word, count) in enumerate(zip(words, counts.tolist(), strict=True)):
            if (verdict := trim_rule(word, count, least)) in (_DISCARD, _KEEP):
                is_kept[at] = verdict == _KEEP
    chosen = np.flatnonzero(is_kept & (counts > 0))
    return chosen[np.argsort(-counts[chosen], kind="stable")] if keywords.sorted_vocab else chosen


def why_none(counts: Longs, keywords: Keywords) -> str:
    if not counts.any():
        return "the corpus is empty"
    if counts.max() < keywords.min_count:
        cause = f"min_count={keywords.min_count}, which is more than {counts.max()},"
    elif counts.max() < least_count(counts, keywords):
        cause = f"max_final_vocab={keywords.max_final_vocab}, which splits no tie,"
    else:
        cause = "`trim_rule`"
    return f"{cause} leaves none of the corpus's {len(counts):,} words"
