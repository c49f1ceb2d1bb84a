"""The model that a worker's caller trains."""

from collections.abc import Collection, Iterable, Mapping

import numpy as np

from voidps.errors import ConfigurationError
from voidps.replica import dense
from voidps.replica.layout import Array, Arrays, Layout, TensorSpec, check_names
from voidps.replica.model.shared import SharedModel
from voidps.replica.model.weights import ArrayWeights, Weights


class LocalModel:
    """The caller's arrays, seen flat.

    Contiguous float32 and float64 arrays are used in place. Any other has a staging copy, which
    `pull` and `push` keep in step with it; the copy keeps the digits that 16 bits round away.
    """

    def __init__(self, params: Mapping[str, Array], buffers: Collection[str] = ()) -> None:
        self.params = params
        self.layout = Layout.of(params, buffers)
        self._weights = ArrayWeights()
        self.buffers: Arrays = {}
        self.trainable: tuple[str, ...] = tuple(self.layout.weights)
        """The weights in which to look for progress, in the layout's order."""
        self._bound: Arrays = {}
        self._staged: dict[str, TensorSpec] = {}
        for spec in self.layout.tensors:
            self._bind(spec)

    @property
    def weights(self) -> Weights:
        """In the layout's order. Replaced by a new mapping whenever one of its arrays moves."""
        return self._weights

    def set_trainable(self, names: Collection[str]) -> None:
        check_names("set_trainable", names, self.params)
        chosen = set(names)
        self.trainable = tuple(
            name
            for name, spec in self.layout.weights.items()
            if not chosen.isdisjoint((name, *spec.aliases))
        )

    def pull(self) -> None:
        """Take in what the caller has done to its arrays."""
        self._bind_replaced()
        self._take_in(self._staged)

    def push(self) -> None:
        """Write the staging copies back to the caller's arrays."""
        self._give_back(self._staged)

    def copy_from(self, shared: SharedModel) -> None:
        for name, flat in self.weights.items():
            dense.copy_into(flat, shared.weights[name])
        for name, flat in self.buffers.items():
            np.copyto(flat, shared.buffers[name])

    def _bind_replaced(self) -> None:
        if len(self.params) != sum(1 + len(spec.aliases) for spec in self.layout.tensors):
            raise ConfigurationError("params gained or lost an array after the job was joined")
        for spec in self.layout.tensors:
            if self.params.get(spec.name) is not self._bound[spec.name]:
                self._bind(spec)

    def _take_in(self, staged: Iterable[str]) -> None:
        for name in staged:
            spec = self._staged[name]
            staging, array = self._flat(spec)[name], self._bound[name]
            if array.itemsize < staging.itemsize:
                _pull_narrow(np.ascontiguousarray(array).reshape(-1), staging)
            else:
                np.copyto(spec.restore(staging), array)

    def _give_back(self, staged: Iterable[str]) -> None:
        for name in staged:
            spec = self._staged[name]
            np.copyto(self._bound[name], spec.restore(self._flat(spec)[name]))

    def _flat(self, spec: TensorSpec) -> Arrays:
        return self.buffers if spec.is_buffer else self._weights

    def _bind(self, spec: TensorSpec) -> None:
        array = self.params.get(spec.name)
        if not (
            isinstance(array, np.ndarray)
            and (array.shape, array.dtype.name) == (spec.shape, spec.dtype)
            and array.flags.writeable
        ):
            found = f"{getattr(array, 'dtype', type(array).__name__)} {np.shape(array)}"  # type: ignore[arg-type]
            raise ConfigurationError(
                f"{spec.name!r} was {spec} and is now {found}: update it in place, as with -="
            )
        flat = spec.flatten(array)
        if np.may_share_memory(flat, array) or not array.size:
            self._staged.pop(spec.name, None)
        elif spec.name in self._staged:
            flat = self._flat(spec)[spec.name]
        else:
            self._staged[spec.name] = spec
        if spec.name in self._bound:
            self._weights = ArrayWeights(self._weights)
        self._flat(spec)[spec.name] = flat
        self._bound[spec.name] = array


def _pull_narrow(narrow: Array, staging: Array) -> None:
    """Add to `staging` what `narrow` has gained since it was rounded from it."""
    for part in dense.blocks(staging.size):
        now = narrow[part].astype(staging.dtype)
        before = staging[part].astype(narrow.dtype).astype(staging.dtype)
        with np.errstate(invalid="ignore"):
            np.add(staging[part], now - before, out=staging[part], where=now != before)
