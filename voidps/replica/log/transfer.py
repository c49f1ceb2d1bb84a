"""Moving a set of arrays in parts. The receiver asks for each, so no queue between them grows."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from voidps.errors import ProtocolError
from voidps.replica import dense
from voidps.replica.layout import Array, Arrays
from voidps.replica.log.protocol import ArrayForm, Offer, Part, PartWanted

PART_BYTES = 1 << 20
PARTS_IN_FLIGHT = 8

StateProvider = Callable[[], Mapping[str, Array]]
"""Gives a worker's optimizer state, which travels to a joiner as a snapshot does."""


def forms_of(arrays: Mapping[str, Array]) -> dict[str, ArrayForm]:
    return {
        key: ArrayForm(array.dtype.name, array.shape, dense.checksum(array))
        for key, array in arrays.items()
    }


def cut_part(arrays: Mapping[str, Array], wanted: PartWanted) -> Part:
    """The bytes asked for, copied, because they are sent later."""
    if sum(stop - start for _, start, stop in wanted.spans) > PART_BYTES or not all(
        key in arrays and 0 <= start < stop <= arrays[key].nbytes
        for key, start, stop in wanted.spans
    ):
        raise ProtocolError("a part was asked for that is not on offer")
    spans = [dense.as_bytes(arrays[key])[start:stop] for key, start, stop in wanted.spans]
    return Part(wanted.number, np.concatenate([np.empty(0, np.uint8), *spans]))


class Download:
    """Fetches what is on offer, but takes over each array in `held` that is equal already.

    It goes on where an `earlier` one stopped, in each array that is still the same.
    """

    def __init__(
        self, offer: Offer, held: Mapping[str, Array], earlier: "Download | None" = None
    ) -> None:
        self.offer = offer
        self.arrays: Arrays = {}
        self._fetched: dict[str, int] = {}
        """For each array that is not in `held`, how many of its bytes have come."""
        for key, form in offer.arrays.items():
            if key in held and forms_of({key: held[key]})[key] == form:
                self.arrays[key] = held[key]
            elif earlier and key in earlier._fetched and earlier.offer.arrays[key] == form:
                self.arrays[key], self._fetched[key] = earlier.arrays[key], earlier._fetched[key]
            else:
                self.arrays[key], self._fetched[key] = _allocate(form), 0
        self._unasked = deque(self._parts())
        self._asked: deque[PartWanted] = deque()

    @property
    def is_complete(self) -> bool:
        return not self._unasked and not self._asked

    def requests(self) -> list[PartWanted]:
        count = min(len(self._unasked), PARTS_IN_FLIGHT - len(self._asked))
        more = [self._unasked.popleft() for _ in range(count)]
        self._asked += more
        return more

    def take(self, part: Part) -> None:
        if part.number != self.offer.number:
            return  # of an offer that has been replaced
        spans = self._asked[0].spans if self._asked else ()
        size = sum(stop - start for _, start, stop in spans)
        if not spans or part.data.dtype != np.uint8 or part.data.shape != (size,):
            raise ProtocolError("a part came that was not asked for")
        self._asked.popleft()
        offset = 0
        for key, start, stop in spans:
            dense.as_bytes(self.arrays[key])[start:stop] = part.data[offset : offset + stop - start]
            offset += stop - start
            self._fetched[key] = stop

    def _parts(self) -> Iterator[PartWanted]:
        spans: list[tuple[str, int, int]] = []
        room = PART_BYTES
        for key, start in self._fetched.items():
            size = self.arrays[key].nbytes
            while start < size:
                stop = min(size, start + room)
                spans.append((key, start, stop))
                room, start = room - (stop - start), stop
                if not room:
                    yield PartWanted(self.offer.number, tuple(spans))
                    spans, room = [], PART_BYTES
        if spans:
            yield PartWanted(self.offer.number, tuple(spans))


def _allocate(form: ArrayForm) -> Array:
    try:
        if np.dtype(form.dtype).hasobject:
            raise TypeError("it holds objects")
        return dense.zeros(form.shape, form.dtype)
    except (TypeError, ValueError, MemoryError) as error:
        raise ProtocolError(f"cannot take an array of {form.dtype} {form.shape}: {error}") from None
