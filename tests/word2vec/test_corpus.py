import bz2
import collections
import gzip
import itertools
import lzma
import os
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.word2vec.jobs import prepare, topical_text
from voidps.errors import ConfigurationError
from voidps.word2vec.files import corpus as corpus_module
from voidps.word2vec.files.corpus import Corpus
from voidps.word2vec.text import counting, schedule

TEXT = "naïve café 東京\nsku-17 café naïve café\n"


def words_of(vocabulary):
    return [word.decode() for word in vocabulary.words(0, len(vocabulary))]


def windows(path, workers=1, **options):
    """For each worker, every window that it would send: (centre, contexts), in words."""
    vocabulary, plan = prepare(path, workers, **options)
    words, found = np.array(words_of(vocabulary)), [[] for _ in range(workers)]
    for rank in range(workers):
        for block in plan.blocks(rank):
            for centres, sizes, ids in map(block.windows.frame, range(block.windows.frame_count)):
                contexts = map(tuple, np.split(words[ids], np.cumsum(sizes)[:-1]))
                found[rank] += zip(words[centres], contexts, strict=True)
    return found


def written(folder, content, name="corpus.txt"):
    path = folder / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@pytest.mark.parametrize(
    ("name", "content", "encoding"),
    [
        ("bom.txt", TEXT.encode("utf-8-sig"), "utf-8"),
        ("joined.txt", "".join("\ufeff" + line for line in TEXT.splitlines(True)), "utf-8"),
        ("crlf.txt", TEXT.replace("\n", "\r\n"), "utf-8"),
        ("cr.txt", TEXT.replace("\n", "\r"), "utf-8"),
        ("empty_lines.txt", "\n\n" + TEXT.replace("\n", "\n \n\n"), "utf-8"),
        ("unended.txt", TEXT.rstrip(), "utf-8"),
        ("blanks.txt", TEXT.replace(" ", "\t  "), "utf-8"),
        ("wide_blanks.txt", TEXT.replace(" ", "\u3000", 1).replace(" ", "\xa0"), "utf-8"),
        ("utf16.txt", TEXT.encode("utf-16"), "utf-16"),
        ("a.txt.gz", gzip.compress(TEXT.encode("utf-8-sig")), "utf-8"),
        ("a.GZ", gzip.compress(TEXT.replace("\n", "\r").encode()), "utf-8"),
        ("a.bz2", bz2.compress(TEXT.encode()), "utf-8"),
        ("a.xz", lzma.compress(TEXT.encode("gb18030")), "gb18030"),
        ("odd #name?.gz", gzip.compress(TEXT.encode()), "utf-8"),
    ],
    ids=lambda value: value if isinstance(value, str) and "." in value else "",
)
def test_files_as_people_save_them_train_like_a_clean_one(tmp_path, name, content, encoding):
    (found,) = windows(written(tmp_path, content, name), window="all", encoding=encoding)
    lines = [line.split() for line in TEXT.splitlines()]
    expected = [(w, (*line[:i], *line[i + 1 :])) for line in lines for i, w in enumerate(line)]
    assert sorted(found) == sorted(expected)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.text("abé東🙂", min_size=1, max_size=9) | st.sampled_from(" \n\t\u2003")))
def test_counts_are_those_of_str_split(tmp_path_factory, parts):
    text = "x y\n" + "".join(parts)
    vocabulary, _ = prepare(written(tmp_path_factory.mktemp("counts"), text))
    counted = list(zip(words_of(vocabulary), vocabulary.counts, strict=True))
    assert counted == collections.Counter(text.split()).most_common()
    assert [vocabulary.row(word) for word, _ in counted] == list(range(len(counted)))
    assert vocabulary.row("x\ny") is vocabulary.row("") is vocabulary.row("z") is None


def test_a_folder_is_its_visible_files_and_no_window_joins_two(tmp_path):
    written(tmp_path, "a b", "1.txt")
    written(tmp_path, gzip.compress(b"c d"), "inner/2.gz")
    written(tmp_path, b"\xff\0", ".DS_Store")
    (tmp_path / "inner" / "circle").symlink_to(tmp_path)
    assert sorted(windows(tmp_path)[0]) == [(x, (y,)) for x, y in ["ab", "ba", "cd", "dc"]]


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("separator", ["\n", " "], ids=["lines", "one line"])
def test_workers_train_every_token_once_an_epoch(tmp_path, monkeypatch, workers, separator):
    monkeypatch.setattr(schedule, "BLOCK_BYTES", 2000)
    monkeypatch.setattr(corpus_module, "LONGEST_UNCUT_LINE", 100)
    tokens = [f"t{i}" for i in range(3000)]
    text = separator.join(" ".join(tokens[i : i + 10]) for i in range(0, len(tokens), 10))
    shares = windows(written(tmp_path, text), workers, epochs=2)
    assert sorted(centre for share in shares for centre, _ in share) == sorted(tokens * 2)
    assert min(map(len, shares)) > 0.9 * max(map(len, shares))
    reaches = collections.Counter()
    for centre, contexts in itertools.chain(*shares):
        at, others = int(centre[1:]), [int(other[1:]) for other in contexts]
        reaches[max(abs(other - at) for other in others)] += 1
        assert separator == " " or {other // 10 for other in others} == {at // 10}
    assert sorted(reaches) == [1, 2, 3, 4, 5]


def test_one_line_of_100_mb_streams(tmp_path):
    path = tmp_path / "line.txt"
    with path.open("w") as file:
        file.writelines(itertools.repeat(("x" * 999 + " " + "y" * 999 + " ") * 50, 1000))
    windows(written(tmp_path, TEXT))  # compiling would count as memory
    tracemalloc.start()
    try:
        vocabulary, plan = prepare(path)
        centres = sum(
            len(block.windows.frame(frame)[0])
            for block in plan.blocks(0)
            for frame in range(block.windows.frame_count)
        )
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert centres == vocabulary.counts.sum() == 100_000
    assert peak < 60e6


def test_common_words_are_thinned_by_the_original_formula(tmp_path):
    text = "\n".join(" ".join(f"the the the w{j}" for j in range(100)) for _ in range(100))
    (found,) = windows(written(tmp_path, text), sample=0.01, window=1)
    kept = collections.Counter(centre for centre, _ in found)
    rarity = 0.01 / 0.75
    assert kept["the"] == pytest.approx(30_000 * (rarity**0.5 + rarity), rel=0.05)
    assert kept["w7"] == 100


def test_a_later_start_gives_the_same_frames(tmp_path, monkeypatch):
    monkeypatch.setattr(schedule, "BLOCK_BYTES", 2000)
    _, plan = prepare(written(tmp_path, topical_text()), workers=2, epochs=3, sample=0.01)
    whole, rest = list(plan.blocks(1)), list(plan.blocks(1, first=4))
    assert [block.number for block in whole] == list(range(9))
    for one, other in zip(whole[4:], rest, strict=True):
        assert one.seed == other.seed
        np.testing.assert_equal(one.windows.frame(0), other.windows.frame(0))
    assert plan.progress(whole[-1], whole[-1].windows.frame_count) == 1
    assert [plan.alpha(0), plan.alpha(1)] == pytest.approx([0.025, 0.0001])


def test_too_many_distinct_tokens_cost_only_the_rarest(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(counting, "MAX_DISTINCT_TOKENS", 100)
    monkeypatch.setattr(counting, "BLOCK_BYTES", 500)
    text = "".join(f"common once{i} usual common\n" for i in range(1000))
    vocabulary, _ = prepare(written(tmp_path, text), min_count=2)
    assert words_of(vocabulary) == ["common", "usual"]
    assert vocabulary.counts.tolist() == [2000, 1000]
    assert "forgetting" in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "options", "complaint"),
    [
        ("a.txt", "", {}, "a.txt is empty"),
        ("a.txt", "\ufeff \r\n\n", {}, "a.txt is empty"),
        ("a.txt", "café au lait".encode("latin-1"), {}, "a.txt is not utf-8 text.*--encoding"),
        ("a.txt", b"a b\n" * 99_999 + b"\xe9 b", {}, "a.txt is not utf-8 text.*--encoding"),
        ("a.txt", "a b".encode("utf-16-le"), {}, "a.txt is not utf-8 text.*--encoding"),
        ("a.gz", gzip.compress(TEXT.encode())[:-9], {}, "a.gz cannot be read"),
        ("a.bz2", TEXT, {}, "a.bz2 cannot be read"),
        ("a.xz", TEXT, {}, "a.xz cannot be read"),
        ("a.tar.gz", gzip.compress(b"a b"), {}, "a.tar.gz is an archive"),
        ("a.txt", "a a a", {}, "only one distinct word"),
        ("a.txt", "a b a b c", {"min_count": 5}, "--min-count. is 5.*none of the 3.*to 2 or less"),
        ("a.txt", "a\nb\na\n", {}, "no line has two words"),
        ("a.txt", TEXT, {"sample": 1e-12}, "--sample. leaves no two words"),
        ("a.txt", "a b " * 5001, {"window": "all"}, "up to 10,000 tokens.*one of 10,002"),
        ("a.txt", "x" * (6 << 20), {}, "without a blank"),
    ],
    ids=itertools.count(),
)
def test_a_corpus_that_cannot_be_trained_says_why(tmp_path, name, content, options, complaint):
    with pytest.raises(ConfigurationError, match=complaint):
        prepare(written(tmp_path, content, name), **options)


def test_a_missing_corpus_and_a_pipe_are_refused(tmp_path):
    with pytest.raises(ConfigurationError, match="absent cannot be read: No such file"):
        Corpus(tmp_path / "absent", "utf-8")
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ConfigurationError, match="cannot be a pipe"):
        Corpus(tmp_path / "pipe", "utf-8")
