import gzip

import numpy as np
import pytest

from voidps.errors import ConfigurationError
from voidps.word2vec.files.corpus import Corpus
from voidps.word2vec.files.opening import open_file
from voidps.word2vec.files.vector_files import VectorWriter, check_writable, read_vectors

WORDS = [b"the", "new\xa0york".encode(), "東京".encode()[:-1], b"17"]
# The second row's bytes are newlines and spaces.
VECTORS = np.array(
    [[0.1, -2.5e-7, 3], np.frombuffer(b"\n \n \r\n\n    \n", "<f4"), [1, 2, 3], [4, 5, 6]], "<f4"
)
HEADER = b"4 3\n"


def as_text(end=b"\n", gap=b" "):
    rows = ([repr(value).encode() for value in row] for row in VECTORS.tolist())
    return b"".join(gap.join([word, *row]) + end for word, row in zip(WORDS, rows, strict=True))


def as_binary(end=b"\n"):
    return b"".join(w + b" " + row.tobytes() + end for w, row in zip(WORDS, VECTORS, strict=True))


def assert_holds_the_vectors(path):
    words, vectors = zip(*read_vectors(path, 3), strict=True)
    assert list(words) == WORDS
    np.testing.assert_array_equal(vectors, VECTORS)


FORMS = {
    "header.txt": HEADER + as_text(),
    "glove.txt": as_text(),
    "trailing_space.vec": HEADER + as_text(b" \n"),
    "notepad.txt": b"\xef\xbb\xbf4 3\r\n" + as_text(b"\r\n") + b"\r\n",
    "bom.txt": b"\xef\xbb\xbf" + as_text(),
    "blank_first.txt": b"\n\n" + HEADER + as_text(),
    "tabs.tsv": as_text(gap=b"\t").rstrip(),
    "text.gz": gzip.compress(HEADER + as_text()),
    "original.bin": HEADER + as_binary(),
    "gensim.bin": HEADER + as_binary(b""),
    "bare.bin": as_binary(),
    "barer.BIN": as_binary(b""),
    "news.bin.gz": gzip.compress(HEADER + as_binary(b"")),
}


@pytest.mark.parametrize("name", FORMS)
def test_the_usual_forms_load(tmp_path, name):
    (tmp_path / name).write_bytes(FORMS[name])
    assert_holds_the_vectors(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("a.txt", b"", "holds no vectors"),
        ("a.txt", b"4 7\n", "7 values, and .*--dimensions. is 3"),
        ("a.txt", b"a 1 2 3\nb 1 2\n", "record 2: 'b' has 2 values"),
        ("a.txt", b"a 1 2 3\nb 1 2,5 3\n", "record 2: 'b' has a value that is not a number"),
        ("a.txt", b"a 1 2 3 b 1 2 3\n", "record 1: 'a' has 7 values"),
        ("a.txt", HEADER[:-1] + b"\r" + as_text(b"\r"), "carriage returns alone"),
        ("a.txt", b"a 1 nan 3\n", "record 1: 'a' has a value that is not finite"),
        ("a.txt", b"a 1 1e99 3\n", "record 1: 'a' has a value that is not finite"),
        ("a.txt", b"5 3\n" + as_text(), "ends after record 4; its header says 5"),
        ("a.txt", HEADER + as_binary(), "record 1.*must be named .bin"),
        ("a.bin", HEADER + as_binary()[:-5], "record 4: '17' has no whole vector"),
        ("a.bin", b"2 3\na 0.5 0.2 -0.1\nb 0.5 0.2 -0.1\n", "record 1: its values are text"),
        ("a.bin.gz", FORMS["news.bin.gz"][:-12], "cannot be read"),
    ],
)
def test_a_damaged_file_is_refused_by_record(tmp_path, name, content, complaint):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ConfigurationError, match=f"{name}.*{complaint}"):
        list(read_vectors(tmp_path / name, 3))


@pytest.mark.parametrize("name", ["a.bin", "a.txt", "a", "a.bin.gz", "a.txt.bz2"])
def test_what_is_written_in_blocks_reads_back_exactly_here_and_in_gensim(tmp_path, name):
    from gensim.models import KeyedVectors

    with VectorWriter(tmp_path / name, 4, 3) as writer:
        writer.write(WORDS[:1], VECTORS[:1])
        writer.write(WORDS[1:], VECTORS[1:])
    assert_holds_the_vectors(tmp_path / name)
    loaded = KeyedVectors.load_word2vec_format(
        tmp_path / name, binary=".bin" in name, unicode_errors="ignore"
    )
    assert loaded.index_to_key == ["the", "new\xa0york", "東", "17"]
    np.testing.assert_array_equal(loaded.vectors, VECTORS)


def test_two_files_can_be_written_in_one_folder_at_once(tmp_path):
    with VectorWriter(tmp_path / "a.bin", 4, 3) as a, VectorWriter(tmp_path / "b.bin", 4, 3) as b:
        a.write(WORDS, VECTORS)
        b.write(WORDS, -VECTORS)
    assert_holds_the_vectors(tmp_path / "a.bin")


def test_a_failed_write_leaves_the_earlier_file(tmp_path):
    path = tmp_path / "a.bin"
    path.write_bytes(b"earlier")
    with pytest.raises(OSError, match="full"), VectorWriter(path, 4, 3) as writer:
        writer.write(WORDS[:1], VECTORS[:1])
        raise OSError("full")
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == b"earlier"


def test_an_unwritable_place_is_found_early(tmp_path):
    with pytest.raises(ConfigurationError, match="it is a folder"):
        check_writable(tmp_path)
    with pytest.raises(ConfigurationError, match=r"absent/a\.bin: No such file"):
        check_writable(tmp_path / "absent" / "a.bin")
    check_writable(tmp_path / "a.bin.gz")
    assert not list(tmp_path.iterdir())


ODD_WORDS = [
    b"the",
    b". . .",
    b"to a@b.org",
    b"windows 7",
    b"a\x01b",
    b"\x1b",
    b"end\f",
    b"\v",
    b"",
]


@pytest.mark.parametrize("header", [b"", b"9 3\n"])
def test_words_in_a_text_file_may_hold_spaces_and_control_characters(tmp_path, header):
    lines = [b"%b %d.5 -0.25 1e-3\n" % (word, row) for row, word in enumerate(ODD_WORDS)]
    (tmp_path / "a.txt").write_bytes(header + b"".join(lines))
    words, vectors = zip(*read_vectors(tmp_path / "a.txt", 3), strict=True)
    assert list(words) == ODD_WORDS
    np.testing.assert_array_equal(vectors, np.float32([[n + 0.5, -0.25, 1e-3] for n in range(9)]))


def test_words_in_a_binary_file_may_hold_control_characters(tmp_path):
    odd = [word for word in ODD_WORDS if b" " not in word]
    with VectorWriter(tmp_path / "a.bin", len(odd), 3) as writer:
        writer.write(odd, np.ones((len(odd), 3)))
    assert [word for word, _ in read_vectors(tmp_path / "a.bin", 3)] == odd


@pytest.mark.parametrize("line", [b"a 0.1 0.2 0.3 0.4", b"a 1 2 3 4", b"a b -1e-3 0.2 0.3 0.4"])
def test_a_value_too_many_is_not_taken_for_a_part_of_the_word(tmp_path, line):
    (tmp_path / "a.txt").write_bytes(line)
    with pytest.raises(ConfigurationError, match=r"record 1: 'a' has [45] values"):
        list(read_vectors(tmp_path / "a.txt", 3))


def test_a_binary_file_of_other_dimensions_is_refused_without_a_header_too(tmp_path):
    rows = np.random.default_rng(0).normal(size=(50, 8)).astype("<f4")
    (tmp_path / "a.bin").write_bytes(b"".join(b"word %b\n" % row.tobytes() for row in rows))
    with pytest.raises(ConfigurationError, match="is this the binary format, of 3 dimensions"):
        list(read_vectors(tmp_path / "a.bin", 3))


@pytest.mark.parametrize("suffix", [".gz", ".bz2", ".xz", ".zst"])
@pytest.mark.parametrize("damage", ["cut", "overwritten", "not compressed"])
def test_a_damaged_compressed_file_is_named(tmp_path, suffix, damage):
    path, text = tmp_path / f"a.txt{suffix}", b"".join(b"w%d 1 2 3\n" % n for n in range(999))
    with open_file(path, "wb") as file:
        file.write(text)
    whole = path.read_bytes()
    damaged = {"cut": whole[:-40], "overwritten": whole[:12] + b"\xff" * 40 + whole[52:]}
    path.write_bytes(damaged.get(damage, text))
    with pytest.raises(ConfigurationError, match=f"a.txt{suffix} cannot be read"):
        list(Corpus(path, "utf-8").blocks([1 << 20]))
    with pytest.raises(ConfigurationError, match=f"a.txt{suffix} cannot be read"):
        list(read_vectors(path, 3))
