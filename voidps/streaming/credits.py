"""A worker's *credit* is the samples that it has given lately. Its parts weigh that much."""

from collections import Counter

from voidps.streaming.messages import Effort

KEPT_A_ROUND = 0.9
_NEGLIGIBLE_SHARE = 1e-6


def earned_by(effort: Effort) -> int:
    return max(effort.samples, 1)


def after_a_round(credits: Counter[str]) -> Counter[str]:
    least = credits.total() * _NEGLIGIBLE_SHARE
    return Counter({w: credit * KEPT_A_ROUND for w, credit in credits.items() if credit > least})
