"""What real models hold."""

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.replica.jobs import EXACT, MEAN, THRESHOLD, finish, together, zeros
from tests.simulated import simulated
from voidps import ConfigurationError, HandshakeError, NonFiniteUpdateError
from voidps.testing import Cluster


def odd_arrays(value):
    tied = np.full(3, value, np.float32)
    return {
        "scalar": np.array(value, np.float32),
        "empty": np.zeros((0, 2), np.float32),
        "integer": np.full(2, 2**60 + value, np.int64),
        "boolean": np.array([value, 0], bool),
        "complex": np.full(2, value * (1 + 2j), np.complex64),
        "double": np.full(2, value + 2**-40),
        "half": np.full(2, value, np.float16),
        "brain": np.full(2, value, ml_dtypes.bfloat16),
        "strided": np.full((4, 6), value, np.float32)[::2, ::3].T,
        "mask": np.array([value, -np.inf], np.float32),
        "tied.a": tied,
        "tied.b": tied,
    }


def assert_same(params, expected):
    assert params.keys() == expected.keys()
    for name, array in expected.items():
        got = params[name]
        assert (got.dtype, got.shape, got.tobytes()) == (array.dtype, array.shape, array.tobytes())


@pytest.mark.parametrize("drivers", [EXACT, THRESHOLD, {"averaging": {}}])
@simulated
async def test_every_kind_of_array_keeps_its_shape_type_and_value(drivers, tmp_path):
    async with Cluster(drivers=drivers, output=tmp_path) as cluster:
        async with cluster.model_server(odd_arrays(0)) as trainer:
            async with cluster.model_server(odd_arrays(7)) as joiner:
                assert_same(joiner.params, odd_arrays(0))
            for name, array in odd_arrays(1).items():
                np.copyto(trainer.params[name], array)
            await trainer.sync()
            await trainer.finish()
        await cluster.finish()
    assert_same(trainer.params, odd_arrays(1))
    assert_same(load_file(tmp_path / "model.safetensors"), odd_arrays(1))


@simulated
async def test_rounding_to_16_bits_is_not_mistaken_for_progress():
    async with Cluster(drivers=MEAN, workers=3) as cluster:
        servers = [cluster.model_server({"w": np.ones(4, np.float16)}) for _ in range(3)]
        async with together(*servers):
            servers[0].params["w"] += 2**-10
            for _ in range(5):
                for server in servers:
                    await server.sync()
            shared = servers[0].driver.shared_model.weights["w"]
            assert shared == pytest.approx(1 + 2**-10 / 3, abs=1e-7)


@pytest.mark.parametrize(
    "drivers", [EXACT, THRESHOLD, {"averaging": {"strategy": "outer_nesterov"}}]
)
@simulated
async def test_buffers_are_averaged_and_never_scaled(drivers):
    async with Cluster(drivers=drivers, workers=2) as cluster:
        models = [zeros() | {"variance": np.full(2, 9.0)} for _ in range(2)]
        async with together(
            *(cluster.model_server(m, buffers=["variance"]) for m in models)
        ) as both:
            for server, variance in zip(both, (1, 3), strict=True):
                server.params["variance"][:] = variance
                await server.sync()
            await finish(*both)
    assert [list(model["variance"]) for model in models] == [[2, 2], [2, 2]]


@simulated
async def test_a_spoilt_buffer_is_put_back():
    params = zeros() | {"mean": np.ones(2)}
    async with Cluster() as cluster, cluster.model_server(params, buffers=["mean"]) as server:
        params["mean"][0] = np.nan
        with pytest.raises(NonFiniteUpdateError, match="'mean'"):
            await server.sync()
        assert list(params["mean"]) == [1, 1]
        assert server.total_steps == 0


@pytest.mark.parametrize(
    "other", [zeros(99), {"w": np.zeros(100)}, {"v": np.zeros(100, np.float32)}]
)
@simulated
async def test_another_model_is_refused_naming_the_tensor(other):
    async with Cluster() as cluster, cluster.model_server(zeros()):
        with pytest.raises(HandshakeError, match=r"'[vw]' is .* in the job's model but"):
            await cluster.model_server(other).launch()


@simulated
async def test_an_array_may_be_replaced_but_not_reshaped():
    params = zeros(3)
    async with Cluster(drivers=EXACT) as cluster, cluster.model_server(params) as server:
        params["w"] = params["w"] + 2
        await server.sync()
        assert list((await server.snapshot())["w"]) == [2, 2, 2]
        params["w"], kept = np.zeros(3), params["w"]
        with pytest.raises(ConfigurationError, match="'w' was a float32 weight"):
            await server.sync()
        params["w"] = kept


@pytest.mark.parametrize(
    ("params", "complaint"),
    [
        ({}, "at least one"),
        ({"w": [1.0]}, "'w' is a list"),
        ({"w": np.array(["a"])}, "unsupported type"),
        ({"w": np.broadcast_to(0.0, 3)}, "read-only"),
        ({"all": (flat := np.zeros(6)), "part": flat[2:4]}, "overlap in memory"),
        ({0: np.zeros(1)}, "0 cannot name an array"),
    ],
)
def test_unusable_params_are_refused_before_anything_starts(params, complaint):
    with pytest.raises(ConfigurationError, match=complaint):
        Cluster().model_server(params)
