import pytest

from voidps import VoidConfiguration
from voidps.launch.backends.ray_actor import Machine
from voidps.launch.backends.ray_placement import Placement, bundle_for, cpu_share
from voidps.launch.nodes import NodeName


@pytest.mark.parametrize(
    ("machines", "nodes", "share"),
    [([0], 4, 1), ([0, 8], 4, 1), ([0, 1], 200, 0.005), ([1, 1], 3, 0.5), ([2, 1], 4, 0.666)],
)
def test_all_nodes_fit_and_none_on_a_machine_without_cpus(machines, nodes, share):
    assert cpu_share(machines, nodes) == share


@pytest.mark.parametrize(
    ("worker", "bundle"),
    [
        ({"num_cpus": 0}, {"CPU": 0.001}),
        ({"num_cpus": 0.333, "resources": {"ssd": 1}}, {"CPU": 0.999, "ssd": 3}),
        ({"num_cpus": 2, "num_gpus": 2, "memory": 10}, {"CPU": 6, "GPU": 6, "memory": 30}),
        ({"num_cpus": 1, "num_gpus": 0.25}, {"CPU": 3, "GPU": 0.75}),
        ({"num_cpus": 1, "num_gpus": 0.6}, {"CPU": 3, "GPU": 3}),
        ({"num_cpus": 1, "accelerator_type": "A100"}, {"CPU": 3, "accelerator_type:A100": 0.003}),
    ],
)
def test_a_relays_bundle_has_room_for_its_three_workers(worker, bundle):
    assert bundle_for([{"num_cpus": 0}, worker, worker, worker]) == bundle


def test_a_worker_keeps_its_local_rank_until_it_moves(monkeypatch):
    monkeypatch.setattr("ray.nodes", list)
    placement = Placement(VoidConfiguration(workers=4))
    arrivals = [(2, "a"), (1, "b"), (0, "a"), (0, "a"), (2, "b"), (3, "a")]
    ranks = [placement.arrived(NodeName("worker", rank), Machine(at, at)) for rank, at in arrivals]
    assert ranks == [0, 0, 1, 1, 1, 0]
