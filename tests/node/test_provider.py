import pytest

from tests.node.drivers import TALLY, Broken, Count, Tally
from tests.simulated import simulated
from voidps import ConfigurationError, DriverError, TrainerProvider, VoidConfiguration
from voidps.testing import Cluster


def test_two_drivers_for_one_type_are_an_error():
    with pytest.raises(ConfigurationError, match="Tally and Broken both take Count"):
        TrainerProvider([Tally(), Broken()])


def test_a_given_driver_stands_in_for_the_configured_one():
    given = Broken()
    provider = TrainerProvider.from_config(VoidConfiguration(drivers=TALLY), [given])
    assert provider.get_trainer(Count()) is given


@pytest.mark.parametrize(
    "name", ["nope", "no_module:X", "json:JSONDecoder", "json:Nothing", "a b:"]
)
def test_an_unknown_driver_is_an_error_that_lists_the_known_ones(name):
    with pytest.raises(ConfigurationError, match="averaging, cbow, gradient_sharing, skipgram"):
        TrainerProvider.from_config(VoidConfiguration(drivers={name: {}}))


def test_a_broken_plugin_harms_only_the_jobs_that_name_it(tmp_path, monkeypatch):
    (tmp_path / "cracked.py").write_text("raise OSError('cracked')")
    info = tmp_path / "cracked-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: cracked\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[voidps.trainers]\ncracked = cracked:Driver\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert len(TrainerProvider.from_config(VoidConfiguration()).drivers) == 1
    with pytest.raises(ConfigurationError, match="OSError: cracked"):
        TrainerProvider.from_config(VoidConfiguration(drivers={"cracked": {}}))


@simulated
async def test_a_driver_that_cannot_start_fails_the_job_with_its_cause():
    broken = {"tests.node.drivers:Broken": {}}
    with pytest.raises(DriverError, match="no tables today"):
        await Cluster(drivers=broken).__aenter__()
    async with Cluster(drivers=broken, shards=2) as cluster:
        assert "no tables today" in (await cluster.master.finish())["reason"]


class Undecorated(Count):
    more: int = 0


@pytest.mark.parametrize(
    ("slip", "complaint"),
    [
        ({"pick_training": lambda *_: None}, "pick_training must be defined with `async def`"),
        ({"target_message_class": Undecorated}, "Undecorated needs @dataclass"),
        ({"Options": dict}, "must subclass DriverOptions"),
    ],
)
def test_a_plugin_authors_slips_are_named(slip, complaint, monkeypatch):
    for name, value in slip.items():
        monkeypatch.setattr(Tally, name, value)
    with pytest.raises(ConfigurationError, match=complaint):
        TrainerProvider.from_config(VoidConfiguration(drivers=TALLY))
