"""A worker whose threads flush subnormal numbers to zero, beside one whose threads do not."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from voidps import VoidConfiguration
from voidps.blocking import ModelParameterServer
from voidps.replica.log import subnormals

SMALLEST_NORMAL = np.finfo(np.float32).smallest_normal


def train(config):
    flushes = config.rank == 1
    if not torch.set_flush_denormal(flushes):
        pytest.skip("this CPU cannot flush subnormal numbers")
    params = {"w": np.zeros(1000, np.float32), "mean": np.zeros(3, np.float32)}
    with ModelParameterServer(config, params, buffers=["mean"]) as server:
        for _ in range(25):
            for array in params.values():
                array += SMALLEST_NORMAL / 128
            server.sync()
        server.finish()
    assert subnormals.are_flushed() == flushes
    return params


@pytest.mark.parametrize("driver", ["streaming", "gradient_sharing", "averaging"])
def test_copies_are_identical(driver):
    config = VoidConfiguration(master="127.0.0.1:0", workers=2, drivers={driver: {}})
    with ModelParameterServer(config, is_master=True) as master:
        configs = [config.replace(master=master.address, rank=rank) for rank in range(2)]
        with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
            workers = first.submit(train, configs[0]), second.submit(train, configs[1])
            plain, flushing = (worker.result() for worker in workers)
        assert master.finish()["identical"]
    assert 0 < plain["w"].mean(dtype=np.float64) < SMALLEST_NORMAL
    assert all(plain[name].tobytes() == flushing[name].tobytes() for name in plain)
