"""`ParameterAverager`: the strategies on plain arrays, with no network."""

import math
from collections.abc import Iterable, Mapping
from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike

from voidps import ConfigurationError
from voidps.averaging.strategies import Strategy, as_strategy
from voidps.averaging.tensor import AveragedTensor
from voidps.replica import Array


class ParameterAverager:
    """Averages lists of arrays from the nodes 0 to `num_nodes - 1`.

    Inputs are neither kept nor changed. A wrong one raises `ConfigurationError`, which is a
    `ValueError`, and leaves the averager as it was.
    """

    def __init__(self, strategy: Strategy | str | Mapping[str, object], num_nodes: int) -> None:
        if not _is_whole(num_nodes) or num_nodes < 1:
            raise ConfigurationError(f"num_nodes should be 1 or more, not {num_nodes!r}")
        self._strategy = as_strategy(strategy)
        self._weights = [1 / int(num_nodes)] * num_nodes
        self._tensors: list[AveragedTensor] = []
        self._step_count = 0

    @property
    def strategy(self) -> Strategy:
        return self._strategy

    @property
    def num_nodes(self) -> int:
        return len(self._weights)

    @property
    def step_count(self) -> int:
        """Averages since the start, or since `reset`."""
        return self._step_count

    @property
    def is_initialized(self) -> bool:
        return bool(self._tensors)

    def initialize(self, parameters: Iterable[ArrayLike]) -> None:
        """Fix the shapes and types, and start the result at a copy of `parameters`."""
        if self.is_initialized:
            raise ConfigurationError("the averager is already initialized")
        owner = "the initial parameters"
        arrays = _as_arrays(owner, parameters)
        tensors = self._new_tensors(arrays)
        _start(tensors, owner, arrays)
        self._tensors = tensors

    def set_node_weight(self, node_id: int, weight: float) -> None:
        """Say how much a node counts under the weighted strategies; the others ignore it."""
        self._check_node(node_id)
        if not isinstance(weight, Real) or not 0 <= float(weight) < math.inf:
            raise ConfigurationError(
                f"the weight of node {node_id} should be finite and not negative, not {weight!r}"
            )
        self._weights[node_id] = float(weight)

    def average_parameters(
        self, node_parameters: Iterable[tuple[int, Iterable[ArrayLike]]]
    ) -> None:
        """Take one step of the strategy on (node id, arrays) pairs. Nodes may be left out.

        An averager that is not initialized starts from the first pair's arrays.
        """
        given = self._by_node(node_parameters)
        first_node, first = next(iter(given.items()))
        tensors = self._tensors or self._new_tensors(first)
        for node, arrays in given.items():
            if len(arrays) != len(tensors):
                raise ConfigurationError(
                    f"node {node} gave {len(arrays)} arrays, but {len(tensors)} are expected"
                )
        # In the nodes' order, so that the rounding does not depend on who came first.
        nodes = sorted(given)
        weights = self._relative_weights(nodes)
        means = [
            tensor.mean({f"node {node}": given[node][index] for node in nodes}, weights)
            for index, tensor in enumerate(tensors)
        ]
        step = self._step_count + 1
        if not self.is_initialized and self._strategy.takes_mean(step):
            for tensor, mean in zip(tensors, means, strict=True):
                tensor.start(mean)
        else:
            if not self.is_initialized:
                _start(tensors, f"node {first_node}", first)
            for tensor, mean in zip(tensors, means, strict=True):
                tensor.advance(mean, step)
        self._tensors, self._step_count = tensors, step

    def get_averaged_parameters(self) -> list[Array]:
        """Read-only views of the result. They follow later averages and `reset`."""
        if not self.is_initialized:
            raise ConfigurationError("the averager has no result: initialize it or average first")
        views = [tensor.result.view() for tensor in self._tensors]
        for view in views:
            view.flags.writeable = False
        return views

    def get_averaged_parameters_cloned(self) -> list[Array]:
        """Copies of the result, which are the caller's."""
        return [view.copy() for view in self.get_averaged_parameters()]

    def reset(self) -> None:
        """Zero the result, the momentum and the step count. Shapes and node weights stay."""
        for tensor in self._tensors:
            tensor.reset()
        self._step_count = 0

    def _new_tensors(self, arrays: list[Array]) -> list[AveragedTensor]:
        return [AveragedTensor(index, like, self._strategy) for index, like in enumerate(arrays)]

    def _check_node(self, node_id: int) -> None:
        if not _is_whole(node_id) or not 0 <= node_id < self.num_nodes:
            raise ConfigurationError(
                f"a node id should be a whole number from 0 to {self.num_nodes - 1}, "
                f"not {node_id!r}"
            )

    def _by_node(self, pairs: Iterable[tuple[int, Iterable[ArrayLike]]]) -> dict[int, list[Array]]:
        given: dict[int, list[Array]] = {}
        for pair in pairs.items() if isinstance(pairs, Mapping) else pairs:
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise ConfigurationError("each submission should be a pair: (node id, arrays)")
            node, parameters = pair
            self._check_node(node)
            if node in given:
                raise ConfigurationError(f"node {node} is given twice")
            given[node] = _as_arrays(f"node {node}", parameters)
        if not given:
            raise ConfigurationError("there are no parameters to average")
        return given

    def _relative_weights(self, nodes: list[int]) -> dict[str, float]:
        """Scaled so that the heaviest is 1, which saves a multiplication and cannot overflow."""
        is_equal = self._strategy.weighting == "equal"
        weights = {f"node {node}": 1.0 if is_equal else self._weights[node] for node in nodes}
        if not (heaviest := max(weights.values())):
            raise ConfigurationError(f"the weights of the nodes {nodes} sum to zero")
        return {owner: weight / heaviest for owner, weight in weights.items()}


def _is_whole(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _as_arrays(owner: str, parameters: Iterable[ArrayLike]) -> list[Array]:
    if isinstance(parameters, Mapping | np.ndarray) or not isinstance(parameters, Iterable):
        raise ConfigurationError(
            f"{owner} should be a list of arrays, not a {type(parameters).__name__}"
        )
    arrays = [np.asarray(parameter) for parameter in parameters]
    if not arrays:
        raise ConfigurationError(f"there are no arrays in {owner}")
    return arrays


def _start(tensors: list[AveragedTensor], owner: str, arrays: list[Array]) -> None:
    for tensor, array in zip(tensors, arrays, strict=True):
        tensor.start(tensor.mean({owner: array}, {owner: 1.0}))
