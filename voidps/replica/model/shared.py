"""The job's model, as one node holds it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from voidps.errors import ConfigurationError
from voidps.replica import dense
from voidps.replica.layout import Array, Arrays, Layout, TensorSpec


@dataclass(eq=False)
class SharedModel:
    """What folding the log gives. Copies at the same term and index are equal bit for bit.

    All arrays are flat and contiguous, and stay in place: a snapshot brings a new `SharedModel`.
    """

    layout: Layout
    weights: Arrays
    buffers: Arrays
    state: Arrays = field(default_factory=dict)
    """The driver's own arrays, such as momentum. They travel in snapshots and checkpoints."""

    @classmethod
    def of(cls, layout: Layout, params: Mapping[str, Array], *, copy: bool) -> "SharedModel":
        def hold(spec: TensorSpec) -> Array:
            flat = spec.flatten(params[spec.name])
            is_the_callers = np.may_share_memory(flat, params[spec.name])
            return dense.copy(flat) if copy and is_the_callers else flat

        return cls(
            layout,
            {name: hold(spec) for name, spec in layout.weights.items()},
            {name: hold(spec) for name, spec in layout.buffers.items()},
        )

    def take_over(self, other: "SharedModel") -> None:
        if difference := other.layout.difference(self.layout):
            raise ConfigurationError(difference)
        theirs = other.weights | other.buffers
        for name, array in (self.weights | self.buffers).items():
            np.copyto(array, theirs[name])
        self.state = other.state

    def params(self) -> Arrays:
        """The model in the caller's shapes and types. The arrays may be views of this one."""
        return self.layout.restore(self.weights | self.buffers)
