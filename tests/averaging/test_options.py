import numpy as np
import pytest

from voidps import ConfigurationError, ProtocolError, VoidConfiguration
from voidps.averaging import Arithmetic, AveragingDriver, Momentum, OuterNesterov, WeightedByData
from voidps.averaging.messages import Contribution, RoundMean
from voidps.replica import Layout


def options_of(tmp_path, line):
    path = tmp_path / "job.yaml"
    path.write_text(f"drivers:\n  averaging:\n    {line}\n")
    return VoidConfiguration.from_yaml(path).driver_options("averaging", AveragingDriver.Options)


@pytest.mark.parametrize(
    ("line", "strategy"),
    [
        ("", Arithmetic()),
        ("strategy: weighted_by_data", WeightedByData()),
        ("strategy: {name: momentum, beta: 0.5}", Momentum(0.5)),
        ("strategy: {name: outer_nesterov, lr: 1}", OuterNesterov(1.0, 0.9)),
    ],
)
def test_a_strategy_is_a_name_or_a_mapping_and_reads_back_from_its_dump(tmp_path, line, strategy):
    options = options_of(tmp_path, line)
    assert options.strategy == strategy
    assert AveragingDriver.Options.model_validate_json(options.model_dump_json()) == options


def test_a_strategy_object_reaches_other_processes(monkeypatch):
    config = VoidConfiguration(drivers={"averaging": {"strategy": OuterNesterov(0.5, 0.25)}})
    for name, value in config.to_env().items():
        monkeypatch.setenv(name, value)
    options = VoidConfiguration.from_env().driver_options("averaging", AveragingDriver.Options)
    assert options.strategy == OuterNesterov(0.5, 0.25)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("frequency: 0", "frequency"),
        ("frequency: true", "not true"),
        ("round_timeout: -1", "round_timeout"),
        ("strategy: nesterov", "outer_nesterov"),
        ("strategy: {lr: 0.5}", "`name`"),
        ("strategy: {name: outer_nesterov, momentun: 0.5}", "did you mean 'momentum'"),
        ("strategy: {name: arithmetic, lr: 0.5}", "arithmetic has no settings"),
        ("strategy: {name: momentum, beta: 1}", "beta should be at least 0 and below 1"),
    ],
)
def test_a_wrong_option_is_named_with_its_line(tmp_path, line, cause):
    with pytest.raises(ConfigurationError, match=f"job.yaml:3: .*{cause}"):
        options_of(tmp_path, line)


FITTING = {"w": np.zeros(2, np.float32)}


@pytest.mark.parametrize(
    "update",
    [
        RoundMean(FITTING, (0,)),
        Contribution(0, FITTING, -1.0),
        Contribution(0, FITTING, 1.0, training_seconds=float("nan")),
        Contribution(0, FITTING, 1.0, segment=1),
        Contribution(0, {"v": FITTING["w"]}, 1.0),
        Contribution(0, FITTING, float("nan")),
        Contribution(0, {"w": np.zeros(3, np.float32)}, 1.0),
        Contribution(0, {"w": np.array([0, np.inf], np.float32)}, 1.0),
    ],
)
def test_the_master_refuses_what_is_no_sound_contribution(update):
    driver, layout = AveragingDriver(), Layout.of(FITTING)
    driver.check(Contribution(0, FITTING, 1.0), layout)
    with pytest.raises(ProtocolError):
        driver.check(update, layout)
