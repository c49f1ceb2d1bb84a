"""The tree of the hierarchical softmax, and how it takes in new words.

A tree is an array of links. Words come first and the root last, and a node's link is twice its
parent plus its code. A parent comes after its children. Inner node n has row n - words of `syn1`.

A row of `syn1` means something only at its place in the tree. So a tree is never built anew: each
batch of new words gets a subtree of its own, and *joints* at the top tie the subtrees together.
"""

from collections import deque

import numpy as np

from voidps.word2vec.arrays import Ids, Longs


def huffman(counts: Longs) -> Ids:
    size = len(counts)
    weights, links = counts.tolist(), [0] * (2 * size - 1)
    words, inner = deque(np.argsort(-counts, kind="stable")[::-1].tolist()), deque[int]()
    for parent in range(size, 2 * size - 1):
        weights.append(0)
        for code in range(2):
            takes_word = words and (not inner or weights[words[0]] <= weights[inner[0]])
            child = (words if takes_word else inner).popleft()
            weights[parent] += weights[child]
            links[child] = 2 * parent + code
        inner.append(parent)
    return np.array(links, np.int32)


def depths(links: Ids) -> Ids:
    found, above = np.zeros(len(links), np.int32), np.arange(len(links))
    while (below_root := np.flatnonzero(above != len(links) - 1)).size:
        found[below_root] += 1
        above[below_root] = links[above[below_root]] >> 1
    return found


def grafted(links: Ids, joints: int, counts: Longs) -> Ids:
    """The tree for `counts`, whose first words are those of `links`. It has one joint more.

    The joints are the last rows of `syn1`, and are arranged anew by weight, so that paths stay
    short however often words are added. Every other row keeps its number and its meaning.
    """
    old_size, size = (len(links) + 1) // 2, len(counts)
    added, grown = size - old_size, np.zeros(2 * size - 1, np.int64)
    first_joint = len(grown) - joints - 1

    old = np.r_[:old_size, size : size + old_size - 1]
    grown[old] = links + 2 * added
    is_joint = np.arange(len(links)) >= len(links) - joints
    roots = old[~is_joint & is_joint[links >> 1]] if joints else old[-1:]
    new = np.r_[old_size:size, first_joint - added + 1 : first_joint]
    _place(huffman(counts[old_size:]), new, grown)

    roots = np.append(roots, new[-1])
    top = np.append(roots, np.arange(first_joint, len(grown)))
    _place(huffman(_weights(grown, roots, counts)), top, grown)
    grown[-1] = 0
    return grown.astype(np.int32)


def is_tree(links: Ids, size: int) -> bool:
    """Whether the kernels, which check no bounds, may follow `links` for `size` words."""
    return (
        links.shape == (2 * size - 1,)
        and np.array_equal(np.sort(links[:-1]), np.arange(2 * size, 4 * size - 2))
        and bool((links[:-1] >> 1 > np.arange(2 * size - 2)).all())
    )


def _place(part: Ids, nodes: Longs, whole: Longs) -> None:
    """Write a tree into a larger one, where it has those `nodes`. Its root is left as it is."""
    whole[nodes[:-1]] = 2 * nodes[part[:-1] >> 1] + (part[:-1] & 1)


def _weights(links: Longs, roots: Longs, counts: Longs) -> Longs:
    """The total count of the words under each of the `roots`."""
    above = links >> 1
    above[roots] = roots
    words = np.arange(len(counts))
    while not np.array_equal(words, higher := above[words]):
        words = higher
    totals = np.zeros(len(links), np.int64)
    np.add.at(totals, words, counts)
    return totals[roots]
