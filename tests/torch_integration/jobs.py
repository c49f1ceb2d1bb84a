"""A real job in one process: a master on a loopback port, and a thread for each worker."""

import threading
from concurrent.futures import FIRST_EXCEPTION, Future, wait

import torch
from torch import nn

from voidps import VoidConfiguration
from voidps.blocking import ModelParameterServer

LOSSLESS = {"gradient_sharing": {"compression": "none", "scale": "sum"}}
DRIVERS = {
    "sharing": {"gradient_sharing": {}},
    "averaging": {"averaging": {"frequency": 4}},
    "streaming": {"streaming": {"frequency": 2}},
}
PATIENCE = 120


class Job:
    def __init__(self, folder, workers=1, drivers=LOSSLESS):
        self.saved = folder / "model.safetensors"
        self._config = VoidConfiguration(
            master="127.0.0.1:0", workers=workers, drivers=drivers, output=folder
        )

    def __enter__(self):
        self._master = ModelParameterServer(self._config, is_master=True)
        self._master.launch()
        return self

    def __exit__(self, *exception):
        self._master.shutdown()

    def config(self, rank=0):
        return self._config.replace(master=self._master.address, rank=rank)

    def start(self, work, rank):
        future = Future()

        def run():
            try:
                future.set_result(work(self.config(rank)))
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        return future

    def run(self, work):
        """What `work(config)` returns on each worker."""
        futures = [self.start(work, rank) for rank in range(self._config.workers)]
        # One worker's error leaves the others waiting, and is the one to show.
        done, _ = wait(futures, PATIENCE, FIRST_EXCEPTION)
        for future in done:
            future.result()
        return [future.result(0) for future in futures]


def randomise(module, seed):
    """Threads share PyTorch's global generator, so weights are drawn from one of their own."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.copy_(0.3 * torch.randn(parameter.shape, generator=generator))
    return module


def network(seed=0):
    return randomise(nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 1)), seed)


def regression_loss(model, seed):
    like = next(model.parameters())
    x = torch.randn(16, 4, generator=torch.Generator().manual_seed(seed)).to(like)
    return (model(x) - x[:, :1] + x[:, 1:2]).float().square().mean()


def train(model, optimizer, steps, seed=0):
    for step in range(steps):
        optimizer.zero_grad()
        regression_loss(model, 1000 * seed + step).backward()
        optimizer.step()


def weights(module):
    return {name: tensor.cpu().clone() for name, tensor in module.state_dict().items()}


def assert_same(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)
