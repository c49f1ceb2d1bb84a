import pytest
import torch

from voidps.torch import tensors

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


@pytest.fixture(autouse=True)
def one_thread():
    torch.set_num_threads(1)


@pytest.fixture(params=["cpu", "staged", pytest.param("cuda", marks=needs_cuda)])
def device(request, monkeypatch):
    """Where a test's module lives. "staged" sends CPU tensors the way of a GPU's."""
    if request.param != "staged":
        return request.param
    monkeypatch.setattr(tensors, "needs_staging", lambda tensor: True)
    return "cpu"
