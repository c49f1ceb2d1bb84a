"""A stop and a resume leave no trace in a module's training."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import optim

from tests.torch_integration.jobs import DRIVERS, Job, assert_same, network, train, weights
from voidps.torch import DistributedOptimizer


@pytest.mark.parametrize("drivers", DRIVERS.values(), ids=DRIVERS)
def test_the_weights_the_state_and_the_position_come_back_together(drivers, tmp_path, device):
    with Job(tmp_path / "earlier", drivers=drivers) as job:
        config = job.config().replace(hosts_master=True, output=tmp_path / "hosted")
    model, fresh = network().to(device), network(seed=1).to(device)
    adam = optim.Adam(model.parameters(), 0.01)

    def interrupted():
        with DistributedOptimizer(adam, model, config) as optimizer:
            optimizer.server.keep_state("random", lambda: {"seed": np.array(11)})
            train(model, optimizer, 7)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    with DistributedOptimizer(optim.Adam(fresh.parameters()), fresh, config, resume=True) as again:
        assert again.server.start_position == (7, 0)
        assert again.server.keep_state("random", dict) == {"seed": 11}
        assert_same(again.state_dict()["state"], adam.state_dict()["state"])
        # Streaming's last round may have been logged or not, and differs from its part by a bit.
        tolerance = 0.02 if "streaming" in drivers else 1e-6
        torch.testing.assert_close(weights(fresh), weights(model), rtol=0, atol=tolerance)


def test_exit_0_inside_the_block_leaves_the_model(tmp_path):
    with Job(tmp_path / "earlier") as job:
        config = job.config().replace(hosts_master=True, output=tmp_path / "hosted")
    model = network()
    adam = optim.Adam(model.parameters(), 0.01)
    with pytest.raises(SystemExit), DistributedOptimizer(adam, model, config) as optimizer:
        train(model, optimizer, 7)
        raise SystemExit(0)
    assert_same(load_file(config.output / "model.safetensors"), dict(model.state_dict()))
