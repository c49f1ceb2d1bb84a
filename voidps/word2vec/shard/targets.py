"""Which output rows a window trains. Every shard works this out alike."""

import numpy as np

from voidps.compression import jit
from voidps.word2vec.arrays import Floats, Ids
from voidps.word2vec.randomness import below, fraction, random_bits
from voidps.word2vec.shard.tiles import SLACK, TILE


@jit.compiled
def alias_table(weights: Floats) -> tuple[Floats, Ids]:
    """Vose's method: pick a slot evenly, keep it with its chance, or else take its alias.

    `weights` has the mean 1.
    """
    size = len(weights)
    left = np.empty(size, np.float64)
    chance, alias = np.empty(size, np.float32), np.empty(size, np.int32)
    stacks = np.empty(size, np.int32)  # light slots from the front, heavy ones from the back
    light, heavy = 0, size
    for slot in range(size):
        left[slot], chance[slot], alias[slot] = weights[slot], 1, slot
        if left[slot] < 1:
            stacks[light] = slot
            light += 1
        else:
            heavy -= 1
            stacks[heavy] = slot
    while light > 0 and heavy < size:
        slot, donor = stacks[light - 1], stacks[heavy]
        chance[slot], alias[slot] = left[slot], donor
        left[donor] -= 1 - left[slot]
        if left[donor] < 1:
            stacks[light - 1] = donor
            heavy += 1
        else:
            light -= 1
    return chance, alias


@jit.compiled
def node_depths(links: Ids) -> Ids:
    depths = np.zeros(len(links), np.int32)
    for node in range(len(links) - 2, -1, -1):
        depths[node] = depths[links[node] >> 1] + 1
    return depths


@jit.compiled
def subtree_totals(links: Ids, values: Floats) -> Floats:
    """For each inner node of a Huffman tree, the sum of the `values` of the words under it."""
    size = len(values)
    totals = np.zeros(size - 1, np.float32)
    for node in range(2 * size - 2):
        totals[(links[node] >> 1) - size] += values[node] if node < size else totals[node - size]
    return totals


@jit.compiled
def draw_targets(
    words: Ids,
    seed: int,
    negative: int,
    sharers: int,
    chance: Floats,
    alias: Ids,
    links: Ids,
    depths: Ids,
    spare_row: int,
) -> tuple[Ids, Ids, Floats]:
    """Every window's targets, where they start, and their signs, as the kernels take them.

    The output table is `syn1neg` (if `chance` has entries), `syn1` (if `links` has), and
    `spare_row`, which fills up tiles and stays zero. `sharers` windows in a row share negatives.
    """
    size = (len(links) + 1) // 2
    at = np.zeros(len(words) + 1, np.int32)
    for p in range(len(words)):
        count = (negative + 1 if negative else 0) + (depths[words[p]] if size else 0)
        at[p + 1] = at[p] + (count + TILE - 1) // TILE * TILE
    targets = np.empty(at[-1], np.int32)
    signs = np.zeros(at[-1] + SLACK, np.float32)
    negatives = np.empty(negative, np.int32)
    for p in range(len(words)):
        word, t = words[p], np.int64(at[p])
        if negative:
            targets[t], signs[t] = word, 1
            t += 1
            for n in range(negative if p % sharers == 0 else 0):
                bits = random_bits(seed, p * negative + n)
                slot = np.uint64(below(bits, len(chance)))
                other = np.uint64(alias[slot])
                negatives[n] = slot if fraction(bits) < chance[slot] else other
            for n in range(negative):
                is_word = negatives[n] == word
                targets[np.uint64(t + n)] = spare_row if is_word else negatives[n]
                signs[np.uint64(t + n)] = 0 if is_word else -1
            t += negative
        node = np.int64(word)
        for _ in range(depths[word] if size else 0):
            link = links[node]
            node = link >> 1
            targets[t], signs[t] = len(chance) + node - size, 1 - 2 * (link & 1)
            t += 1
        for padding in range(t, at[p + 1]):
            targets[padding] = spare_row
    return targets, at, signs
