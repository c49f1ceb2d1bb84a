import numpy as np

from voidps.word2vec import tree
from voidps.word2vec.shard.targets import node_depths


def path(links, word):
    """The rows of `syn1` and the codes from a word up to the root."""
    size, steps = (len(links) + 1) // 2, []
    while word != len(links) - 1:
        steps.append((int(links[word] >> 1) - size, int(links[word] & 1)))
        word = links[word] >> 1
    return steps


def test_a_huffman_tree_gives_common_words_short_paths_in_any_order():
    links = tree.huffman(np.array([1, 8, 2, 1, 4]))
    assert tree.is_tree(links, 5)
    assert node_depths(links)[:5].tolist() == [4, 1, 3, 4, 2]


def test_old_words_keep_their_paths_and_paths_stay_short_through_many_updates():
    random = np.random.default_rng(0)
    counts = random.integers(1, 99, 20)
    links = tree.huffman(counts)
    for joints in range(64):
        old, old_size = links, len(counts)
        counts = np.append(counts + 1, random.integers(1, 99, joints % 4 + 1))
        links = tree.grafted(old, joints, counts)
        assert tree.is_tree(links, len(counts))
        for word in range(old_size):
            kept = [step for step in path(old, word) if step[0] < old_size - 1 - joints]
            now = path(links, word)
            assert now[: len(kept)] == kept
            assert all(row >= len(counts) - 2 - joints for row, _ in now[len(kept) :])
    assert np.average(node_depths(links)[: len(counts)], weights=counts) < np.log2(len(counts)) + 1


def test_links_that_lead_out_of_bounds_or_round_in_a_circle_are_no_tree():
    assert tree.is_tree(np.array([6, 7, 8, 9, 0]), 3)
    for links in ([6, 7, 8, 11, 0], [6, 8, 9, 7, 0], [6, 7, 8, 9]):
        assert not tree.is_tree(np.array(links), 3)


def test_ties_fall_as_in_the_checkpoints_of_earlier_releases():
    links = tree.huffman(np.array([4, 2, 2, 1, 1]))
    assert links.tolist() == [15, 13, 12, 11, 10, 14, 16, 17, 0]
