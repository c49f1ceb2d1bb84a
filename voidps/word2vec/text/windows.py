"""From a block of word ids to frames of training windows."""

from dataclasses import dataclass

import numpy as np

from voidps.compression import jit
from voidps.word2vec.arrays import Floats, Ids, Longs
from voidps.word2vec.randomness import below, fraction, random_bits
from voidps.word2vec.settings import Settings

RUN = 4
"""Consecutive windows that stay together. They share rows, which saves memory traffic."""


def keep_chances(counts: Longs, sample: float) -> Floats:
    """How likely each word is to survive subsampling, by the original word2vec's formula."""
    if not sample:
        return np.ones(len(counts), np.float32)
    rarity = sample * counts.sum() / counts.clip(1)
    chances: Floats = np.minimum(np.sqrt(rarity) + rarity, 1).astype(np.float32)
    return chances


@dataclass(frozen=True)
class Passage:
    """Consecutive windows. Window p has the centre `text[first + p]`."""

    text: Ids
    first: int
    before: Ids
    """How many words each window takes to the left."""
    after: Ids

    @property
    def centres(self) -> Ids:
        return self.text[self.first : self.first + len(self.before)]


class Windows:
    """The windows of one block, dealt out to frames like cards.

    Neighbouring windows share most of their words. In one frame they would all push those words
    from the same stale dots, so a frame takes short runs of them from all over the block.
    """

    def __init__(
        self, ids: Ids, chances: Floats, settings: Settings, pairs_per_frame: int, seed: int
    ) -> None:
        """`ids` has a negative number for each line end."""
        most = settings.window or len(ids)
        least = 1 if settings.window and settings.shrink_windows else most
        self._words, self._before, self._after, pairs = _choose(ids, chances, least, most, seed)
        self.frame_count = min(-(-int(pairs) // pairs_per_frame), -(-len(self._words) // RUN))
        self._order = np.random.default_rng(seed).permutation(self.frame_count)

    def frame(self, index: int) -> tuple[Ids, Ids, Ids]:
        """The centre words, how many contexts each has, and those contexts end to end."""
        first = int(self._order[index])
        return _gather(self._words, self._before, self._after, first, self.frame_count)

    def passage(self, index: int) -> Passage:
        """As many windows as a frame has, but in the text's order."""
        first, last = (len(self._words) * n // self.frame_count for n in (index, index + 1))
        return Passage(self._words, first, self._before[first:last], self._after[first:last])


@jit.compiled
def _choose(
    ids: Ids, chances: Floats, least: int, most: int, seed: int
) -> tuple[Ids, Ids, Ids, int]:
    """Subsample, drop words left alone on their line, and draw each window's reach."""
    words = np.empty(len(ids), np.int32)
    before, after = np.empty(len(ids), np.int32), np.empty(len(ids), np.int32)
    kept = line_start = pairs = 0
    for i in range(len(ids) + 1):
        if i < len(ids) and ids[i] >= 0:
            words[kept] = ids[i]
            kept += fraction(random_bits(seed, 2 * i)) < chances[ids[i]]
            continue
        if kept - line_start == 1:
            kept = line_start
        for p in range(line_start, kept):
            reach = least + below(random_bits(seed, 2 * p + 1), most - least + 1)
            before[p], after[p] = min(reach, p - line_start), min(reach, kept - 1 - p)
            pairs += before[p] + after[p]
        line_start = kept
    return words[:kept], before[:kept], after[:kept], pairs


@jit.compiled
def _gather(words: Ids, before: Ids, after: Ids, first: int, stride: int) -> tuple[Ids, Ids, Ids]:
    """The windows of every `stride`th run, from run `first` on."""
    count = total = 0
    for start in range(first * RUN, len(words), stride * RUN):
        for p in range(start, min(start + RUN, len(words))):
            count += 1
            total += before[p] + after[p]
    centres, sizes = np.empty(count, np.int32), np.empty(count, np.int32)
    contexts = np.empty(total, np.int32)
    count = total = 0
    for start in range(first * RUN, len(words), stride * RUN):
        for p in range(start, min(start + RUN, len(words))):
            left, size = before[p], before[p] + after[p]
            centres[count], sizes[count] = words[p], size
            for i in range(size):
                contexts[np.uint64(total + i)] = words[np.uint64(p - left + i + (i >= left))]
            count += 1
            total += size
    return centres, sizes, contexts
