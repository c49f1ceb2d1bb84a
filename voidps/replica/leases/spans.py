"""Sets of whole numbers, as sorted `(start, stop)` pairs that neither touch nor overlap."""

from collections.abc import Iterable

Span = tuple[int, int]
Spans = tuple[Span, ...]


def union(spans: Iterable[Span]) -> Spans:
    merged: list[Span] = []
    for start, stop in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(stop, merged[-1][1]))
        elif start < stop:
            merged.append((start, stop))
    return tuple(merged)


def within(spans: Iterable[Span], start: int, stop: int) -> Spans:
    cut = ((max(first, start), min(end, stop)) for first, end in spans)
    return tuple((first, end) for first, end in cut if first < end)


def without(spans: Spans, removed: Iterable[Span]) -> Spans:
    for start, stop in removed:
        sides = (((first, min(end, start)), (max(first, stop), end)) for first, end in spans)
        spans = tuple(side for both in sides for side in both if side[0] < side[1])
    return spans


def size(spans: Iterable[Span]) -> int:
    return sum(stop - start for start, stop in spans)
