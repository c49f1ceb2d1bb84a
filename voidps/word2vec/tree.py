"""The tree of the hierarchical softmax, and how it takes in new words.

A tree is an array of links. Words come first and the root last, and a node's link is twice its
parent plus its code. A parent comes after its children. Inner node n has row n - words of `syn1`.

A row of `syn1` means something only at its place in the tree. So a tree is never built anew: each
batch of new words gets a subtree of its own, and *joints* at the top tie the subtrees together.
"""

import numpy as np

from voidps.word2vec.arrays import Ids, Longs


def huffman(counts: Longs) -> Ids:
    """Checkpoints hold only the counts, so how ties fall must never change.

    Each round pairs up all the nodes that come before the lightest parent that it makes.
    """
    links, parent = np.zeros(2 * len(counts) - 1, np.int32), len(counts)
    nodes = np.argsort(-counts, kind="stable")[::-1]
    weights = counts[nodes]
    while len(nodes) > 1:
        pairs = int(np.searchsorted(weights, weights[0] + weights[1], "right")) // 2
        links[nodes[: 2 * pairs]] = np.arange(2 * parent, 2 * (parent + pairs))
        nodes = np.append(nodes[2 * pairs :], np.arange(parent, parent + pairs))
        weights = np.append(weights[2 * pairs :], weights[: 2 * pairs].reshape(-1, 2).sum(axis=1))
        order = np.argsort(weights, kind="stable")
        nodes, weights, parent = nodes[order], weights[order], parent + pairs
    return links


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


def is_tree(links: Ids, size: int, joints: int = 0) -> bool:
    """Whether the kernels, which check no bounds, may follow `links` for `size` words."""
    return (
        0 <= joints < size
        and links.shape == (2 * size - 1,)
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
