import numpy as np
import pytest

from tests.sharing import reference
from voidps.compression import ThresholdCodec
from voidps.compression.threshold.space import SEGMENT
from voidps.sharing import StepFunction


class Copy:
    def __init__(self, params, function):
        self.function, self.model = function, reference.shared_copy(params)
        self.local = reference.shared_copy(params).weights
        self.state = function.new_state(self.model.layout)
        self.codec = ThresholdCodec(self.model.layout)

    def fold(self, signs, threshold, workers):
        before = reference.joined(self.model.weights)
        payload = reference.message(signs, threshold).payload
        self.function.step(payload, self.codec, self.model.weights, self.local, self.state, workers)
        return reference.joined(self.model.weights) - before


@pytest.mark.parametrize(("name", "scale"), [("sum", 1), ("sqrt", 3**-0.5), ("mean", 1 / 3)])
def test_a_fold_is_one_rounded_product_and_one_addition(name, scale):
    random = np.random.default_rng(0)
    params = {"a": random.standard_normal(SEGMENT + 9, np.float32), "b": random.normal(size=50)}
    signs = random.choice([-1, 0, 1], SEGMENT + 59, p=[0.1, 0.8, 0.1])
    copy = Copy(params, StepFunction(name))
    copy.fold(signs, 0.1, workers=3)
    steps = np.split(signs * (copy.function.scale(3) * 0.1), [SEGMENT + 9])
    assert copy.function.scale(3) == pytest.approx(scale)
    for (tensor, start), step in zip(params.items(), steps, strict=True):
        expected = start + step.astype(start.dtype)
        np.testing.assert_array_equal(copy.model.weights[tensor], expected)
        np.testing.assert_array_equal(copy.local[tensor], expected)


def test_auto_damps_an_element_that_many_push_and_recovers_when_they_stop():
    copy = Copy({"w": np.zeros(16)}, StepFunction.AUTO)
    last, other = np.eye(16)[15], np.eye(16)[0]
    moves = [copy.fold(last, 1.0, workers=16)[15] for _ in range(14)]
    assert moves == pytest.approx([max(1 / 16, 1 / (4 * (1 + 0.3 * h))) for h in range(14)])
    for _ in range(16 * 20):
        copy.fold(other, 1.0, workers=16)
    assert copy.fold(last, 1.0, workers=16)[15] == pytest.approx(1 / 4)


@pytest.mark.parametrize("workers", [2, 3, 7])
def test_every_element_fades_once_in_n_updates(workers):
    copy = Copy({"w": np.zeros(1001, np.float32)}, StepFunction.AUTO)
    copy.state["heat"][:] = 100
    for _ in range(workers):
        copy.fold(np.zeros(1001), 1.0, workers)
    assert set(copy.state["heat"]) == {80}


def test_auto_leaves_a_lone_worker_its_whole_step():
    copy = Copy({"w": np.zeros(4)}, StepFunction.AUTO)
    for _ in range(30):
        assert copy.fold([1, 0, -1, 0], 0.5, workers=1).tolist() == [0.5, 0, -0.5, 0]
