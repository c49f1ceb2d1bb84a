"""One node's copy of the job: the shared model and the ledger, at one position in the log."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import xxhash

from voidps.errors import ProtocolError
from voidps.replica import dense
from voidps.replica.layout import Array, Arrays, Layout
from voidps.replica.log import subnormals
from voidps.replica.log.algorithm import Algorithm
from voidps.replica.log.entries import Entry, Publication, Submission, TermOpened
from voidps.replica.log.ledger import Ledger
from voidps.replica.log.protocol import ArrayForm, Position, SnapshotHeader
from voidps.replica.model import buffers
from voidps.replica.model.shared import SharedModel
from voidps.replica.model.weights import Weights

ORIGIN = Position(0, "", 0)
"""Where a model stands that no master has had yet."""

_SECTIONS = ("weights", "buffers", "state")


@dataclass(eq=False)
class Copy:
    position: Position
    ledger: Ledger
    shared: SharedModel

    @classmethod
    def first(cls, algorithm: Algorithm, shared: SharedModel) -> Self:
        shared.state = algorithm.new_state(shared.layout)
        return cls(ORIGIN, Ledger(), shared)

    @classmethod
    def assemble(cls, header: SnapshotHeader, arrays: Mapping[str, Array]) -> Self:
        """The inverse of `header` and `arrays`."""
        layout = header.layout
        shared = SharedModel(
            layout,
            {name: arrays[f"weights/{name}"] for name in layout.weights},
            {name: arrays[f"buffers/{name}"] for name in layout.buffers},
            {k.removeprefix("state/"): a for k, a in arrays.items() if k.startswith("state/")},
        )
        return cls(header.position, Ledger.from_record(header.ledger), shared)

    def header(self) -> SnapshotHeader:
        return SnapshotHeader(self.position, self.shared.layout, self.ledger.record())

    def arrays(self) -> Arrays:
        return {
            f"{section}/{name}": array
            for section in _SECTIONS
            for name, array in getattr(self.shared, section).items()
        }

    @subnormals.kept()
    def fold(self, entry: Entry, algorithm: Algorithm, local: Weights | None = None) -> None:
        """Take the next entry in. `local` weights, if given, move as far as the shared ones."""
        self.ledger.apply(entry)
        reign = (entry.term, entry.master) if isinstance(entry, TermOpened) else self.position.reign
        self.position = Position(*reign, self.position.index + 1)
        if not isinstance(entry, Submission | Publication):
            return
        shared = self.shared
        if entry.update is not None:
            workers = sum(not member.is_held_back for member in self.ledger.live)
            algorithm.fold(entry.update, shared, local, max(workers, 1))
        count = len(self.ledger.buffer_givers) if isinstance(entry, Submission) else 1
        for name, value in entry.buffers.items():
            buffers.blend(shared.layout, name, shared.buffers[name], value, count)


def check_offer(layout: Layout, forms: Mapping[str, ArrayForm]) -> None:
    for spec in layout.tensors:
        form = forms.get(f"{'buffers' if spec.is_buffer else 'weights'}/{spec.name}")
        if form is None or (form.dtype, form.shape) != (spec.flat_dtype.name, (spec.flat_size,)):
            raise ProtocolError(f"a snapshot's {spec.name!r} does not fit its own layout")


def model_checksum(params: Mapping[str, Array]) -> str:
    """Of the arrays as the caller and the model file have them."""
    checksums = "".join(dense.checksum(params[name]) for name in sorted(params))
    return xxhash.xxh3_64_hexdigest(checksums.encode())
