import re
from pathlib import Path

import pytest

from voidps import TrainerProvider, VoidConfiguration

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("name", "strategy"), [("federated_digits", "federated"), ("diloco_fashion", "outer_nesterov")]
)
def test_the_configs_are_sound(name, strategy, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "configs")
    config = VoidConfiguration.from_yaml(ROOT / "configs" / f"{name}.yaml")
    (driver,) = TrainerProvider.from_config(config).drivers
    assert config.script.is_file()
    assert driver.options.strategy.name == strategy


@pytest.mark.parametrize("page", ["averaging", "trainers"])
def test_a_pages_first_program_prints_what_it_says(page, capsys):
    program = re.search(r"```python\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.S)[1]
    exec(program, {"__name__": "example"})
    assert capsys.readouterr().out.strip() == program.rpartition("# ")[2].strip()
