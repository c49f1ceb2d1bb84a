"""Tokenising, counting and looking words up, in compiled code on UTF-8 bytes."""

import numpy as np

from voidps.compression import jit
from voidps.word2vec.arrays import Bytes, Ids, Longs

LINE_END = -1

_NEWLINE, _SPACE = 10, 32  # every byte up to the space separates tokens
_EMPTY = -1
_ID_BITS = 0xFFFFFFFF


class Lexicon:
    """A hash table that numbers words in the order in which they are added."""

    def __init__(self) -> None:
        self._size = 0
        self._slots = np.full(1 << 10, _EMPTY, np.int64)  # a word's hash above its id
        self._starts = np.zeros(len(self._slots) // 2 + 1, np.int64)
        self._spellings = np.empty(0, np.uint8)  # each ends in a newline

    def __len__(self) -> int:
        return self._size

    def ids(self, text: bytes, *, add: bool = False) -> Ids:
        """The id of each token, and `LINE_END` for each newline. New words are added or dropped."""
        source = np.frombuffer(text, np.uint8)
        ids = np.empty(len(text), np.int32)
        if add and len(self._spellings) <= (needed := self._starts[self._size] + len(text)):
            self._spellings.resize(needed * 3 // 2 + 1, refcheck=False)  # no view is ever kept
        read = found = 0
        while True:
            table = self._slots, self._starts, self._spellings, self._size
            read, found, self._size = _scan(source, read, *table, add, ids, found)
            if read >= len(text):
                return ids[:found]
            self._slots = _doubled(self._slots)
            self._starts.resize(len(self._slots) // 2 + 1, refcheck=False)

    def spell(self, ids: Longs) -> bytes:
        """Those words, each followed by a newline."""
        spelt = np.empty(int((self._starts[ids + 1] - self._starts[ids]).sum()), np.uint8)
        _spell(self._spellings, self._starts, ids, spelt)
        return spelt.tobytes()


@jit.inlined
def _is_spelt(text: Bytes, start: int, end: int, spellings: Bytes, at: int) -> bool:
    for i in range(end - start):
        if text[np.uint64(start + i)] != spellings[np.uint64(at + i)]:
            return False
    return bool(spellings[at + end - start] == _NEWLINE)


@jit.compiled
def _scan(
    text: Bytes,
    read: int,
    slots: Longs,
    starts: Longs,
    spellings: Bytes,
    size: int,
    add: bool,
    ids: Ids,
    found: int,
) -> tuple[int, int, int]:
    """Go on from `read` until the text ends, or a word would make the table over half full."""
    mask = len(slots) - 1
    while read < len(text):
        if text[read] <= _SPACE:
            if text[read] == _NEWLINE:
                ids[found] = LINE_END
                found += 1
            read += 1
            continue
        end, mixed = read, np.uint64(0xCBF29CE484222325)  # FNV-1a
        while end < len(text) and text[np.uint64(end)] > _SPACE:
            mixed = (mixed ^ np.uint64(text[np.uint64(end)])) * np.uint64(0x100000001B3)
            end += 1
        digest = np.int64((mixed * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(33))
        slot = digest & mask
        while slots[slot] != _EMPTY and not (
            slots[slot] >> 32 == digest
            and _is_spelt(text, read, end, spellings, starts[slots[slot] & _ID_BITS])
        ):
            slot = (slot + 1) & mask
        if slots[slot] == _EMPTY and add:
            if size + 1 == len(starts):
                break
            for i in range(end - read):
                spellings[starts[size] + i] = text[read + i]
            starts[size + 1] = starts[size] + end - read + 1
            spellings[starts[size + 1] - 1] = _NEWLINE
            slots[slot] = digest << 32 | size
            size += 1
        if slots[slot] != _EMPTY:
            ids[found] = slots[slot] & _ID_BITS
            found += 1
        read = end
    return read, found, size


@jit.compiled
def _doubled(slots: Longs) -> Longs:
    doubled = np.full(2 * len(slots), _EMPTY, np.int64)
    mask = len(doubled) - 1
    for entry in slots:
        if entry != _EMPTY:
            slot = entry >> 32 & mask
            while doubled[slot] != _EMPTY:
                slot = (slot + 1) & mask
            doubled[slot] = entry
    return doubled


@jit.compiled
def _spell(spellings: Bytes, starts: Longs, ids: Longs, out: Bytes) -> None:
    written = 0
    for word in ids:
        for i in range(starts[word], starts[word + 1]):
            out[written] = spellings[i]
            written += 1
