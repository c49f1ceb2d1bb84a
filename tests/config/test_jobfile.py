import codecs
from pathlib import Path
from typing import Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import Field, PositiveInt

from voidps.config import DriverOptions, VoidConfiguration
from voidps.errors import ConfigurationError

CLEAN = """\
workers: 4
failure_timeout: 0.001
buffer_bytes: 67108864
script: train.py
drivers:
  gradient_sharing: {}
"""


@pytest.fixture
def read(tmp_path):
    def read(content, *overrides):
        path = tmp_path / "job.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return VoidConfiguration.from_yaml(path, overrides)

    return read


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.rstrip(),
        f"---\n# a comment\n\n{CLEAN}...\n",
        CLEAN.replace("0.001", "1e-3"),
        CLEAN.replace("0.001", "'1e-3'").replace("workers: 4", 'workers: "4"'),
        CLEAN.replace("67108864", "64MiB"),
        CLEAN.replace("67108864", "64 mib"),
        CLEAN.replace("train.py", "./sub/../train.py"),
        CLEAN.replace(" {}", ""),
        CLEAN.replace("  gradient_sharing: {}\n", ""),
        CLEAN.replace("\n  gradient_sharing: {}", " {}"),
        CLEAN.replace("\n  gradient_sharing: {}", " gradient_sharing"),
        CLEAN.replace("gradient_sharing: {}", "- gradient_sharing"),
        CLEAN + "shards:\nargs:\noutput:\n",
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, saved):
    assert read(saved) == read(CLEAN)


def test_an_empty_file_is_the_default_job(read, tmp_path):
    config = read("")
    assert config == VoidConfiguration(folder=tmp_path, output="runs/job")
    assert config.drivers == {"gradient_sharing": {}}
    assert config.output == tmp_path / "runs" / "job"


def test_arguments_and_paths_stay_as_typed(read, tmp_path):
    config = read("args: [--rate, 1e-3, 1.10, 007, true, null, 2030-01-02, a b]\noutput: 007")
    assert config.args == ["--rate", "1e-3", "1.10", "007", "true", "null", "2030-01-02", "a b"]
    assert config.output == tmp_path / "007"
    assert read("args: --name 'a b' 1e-3").args == ["--name", "a b", "1e-3"]


def test_an_alias_in_args_leaves_its_number_a_number(read):
    config = read("drivers: {a: {epochs: &n 3}}\nargs: [--epochs, *n]")
    assert config.args == ["--epochs", "3"]
    assert config.drivers == {"a": {"epochs": 3}}


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        ("shards: 1\nwrokers: 2", 2, "wrokers: unknown key; did you mean 'workers'?"),
        ("Workers: 2", 1, "did you mean 'workers'?"),
        ("rank: 2", 1, "rank: unknown key"),
        ("\n\nworkers: many", 3, "workers: should be a valid integer, not 'many'"),
        ("workers: 0", 1, "greater than or equal to 1"),
        ("workers: 2.5", 1, "not 2.5"),
        ("workers: true", 1, "should be a number, not true"),
        ("failure_timeout: .nan", 1, "finite"),
        ("buffer_bytes: 1,000", 1, "a size such as 64MiB"),
        ("buffer_bytes: 64 apples", 1, "a size such as 64MiB"),
        ("master: localhost", 1, "is not host:port"),
        ("relay: 7071", 1, "is not host:port"),
        ("master: [::1]:7070", 1, "quote"),
        ("script: ''", 1, "should be a path"),
        ("args:\n  - a\n  - b: 1", 3, "args.1: should be a valid string"),
        ("args: it's", 1, "closing quotation"),
        ("resources:\n  workers: {num_cpus: 1}", 2, "'worker'"),
        ("drivers:\n  averaging: 20", 2, "drivers.averaging: should be a mapping"),
        ("workers: 1\nworkers: 2", 2, 'duplicate key "workers"'),
        ("drivers:\n\taveraging:", 2, "not tabs"),
        ("args: [a\nworkers: 2", 2, "from line 1"),
        ("workers:2", 1, "a space after the colon"),
        ("secret: abc", 1, "did you mean 'secret_file'?"),
        ("num_workers: 2", 1, "did you mean 'workers'?"),
        ("density: 0.01", 1, "a driver's options belong under its name in `drivers`, and the keys"),
        ("drivers:\naveraging:", 2, "belongs under `drivers:`"),
        ("drivers:\n  averaging:\n  frequency: 5", 3, "belongs under its driver's name"),
        ("workers: !!python/object/apply:os.getpid []", 1, "constructor"),
    ],
)
def test_a_wrong_file_names_its_line_and_the_cause(read, tmp_path, content, line, cause):
    with pytest.raises(ConfigurationError) as caught:
        read(content)
    assert str(caught.value).startswith(f"{tmp_path / 'job.yaml'}:{line}: ")
    assert cause in str(caught.value)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("# caf\xe9".encode("latin-1"), "UTF-8"),
        ("args: &a [*a]", "alias contains itself"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "values",
        ),
    ],
    ids=["latin-1", "cycle", "laughs"],
)
def test_a_file_that_cannot_be_read_is_named(read, content, cause):
    with pytest.raises(ConfigurationError, match=f"job.yaml: .*{cause}"):
        read(content)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ConfigurationError, match=r"nothing\.yaml: cannot read .* No such file"):
        VoidConfiguration.from_yaml(tmp_path / "nothing.yaml")


PIECES = ["workers", "args", "drivers", "resources", "output", "buffer_bytes", ": ", "\n", "  "]
PIECES += [
    "- ",
    "[",
    "]",
    "{",
    "}",
    ",",
    "1",
    "~",
    "~x",
    "&a ",
    "*a",
    "<<",
    "? ",
    "!!set ",
    "'",
    "\0",
]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=10))
def test_any_text_is_a_job_or_one_configuration_error(tmp_path_factory, pieces):
    path = tmp_path_factory.getbasetemp() / "any.yaml"
    path.write_text("".join(pieces))
    try:
        assert VoidConfiguration.from_yaml(path).workers >= 1
    except ConfigurationError as error:
        assert str(error).startswith(str(path))


def test_overrides_reach_dotted_keys(read):
    config = read(
        "workers: 1\nscript: a.py\ndrivers:\n  averaging: {strategy: median, frequency: 5}",
        "workers=3",
        "script=",
        "master=[::1]:7070",
        "args=[--rate, 1e-3]",
        "drivers.averaging.strategy.lr=7e-1",
        "drivers.my.plugin:Driver.rate=1",
    )
    assert (config.workers, config.script, config.master) == (3, None, "[::1]:7070")
    assert config.args == ["--rate", "1e-3"]
    assert config.drivers == {
        "averaging": {"strategy": {"name": "median", "lr": 0.7}, "frequency": 5},
        "my.plugin:Driver": {"rate": 1},
    }


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("workers", "--set workers: expected key=value"),
        ("worker=2", "--set: worker: unknown key; did you mean 'workers'"),
        ("workers=x", "--set: workers: should be a valid integer"),
        ("workers.a=1", "--set workers.a: workers has no keys"),
        ("drivers={", "--set drivers: "),
    ],
)
def test_a_wrong_override_is_not_blamed_on_the_file(read, override, message):
    with pytest.raises(ConfigurationError, match=f"^{message}"):
        read("workers: 1", override)


class Strategy(DriverOptions):
    momentum: float = 0.9
    table: Path | None = None


class Options(DriverOptions):
    corpus: Path
    window: int | Literal["all"] = 5
    strategy: Literal["mean"] | Strategy = "mean"
    limit: PositiveInt | None = 3
    more: list[Path] = Field(default_factory=list)


def test_paths_in_a_drivers_options_are_relative_to_the_file(read, tmp_path):
    config = read(
        "drivers:\n  a: {corpus: t.txt, strategy: {table: ~/t}, more: [/x, y], window: '7'}"
    )
    assert config.driver_options("a", Options) == Options(
        corpus=tmp_path / "t.txt",
        strategy=Strategy(table=Path.home() / "t"),
        more=[Path("/x"), tmp_path / "y"],
        window=7,
    )


def test_a_driver_option_with_no_value_has_its_default(read):
    config = read("drivers:\n  a:\n    corpus: t\n    window:\n    limit: none")
    options = config.driver_options("a", Options)
    assert (options.window, options.limit) == (5, None)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("corpus: t\n    widow: 3", ":4: drivers.a.widow: unknown key; did you mean 'window'?"),
        ("window: 3", ":2: drivers.a.corpus: this key is required"),
        (
            "corpus: t\n    window: wide",
            ":4: drivers.a.window: should be a valid integer or 'all', not 'wide'",
        ),
        (
            "corpus: t\n    strategy:\n      momentun: 1",
            ":5: drivers.a.strategy.momentun: unknown key; did you mean 'momentum'?",
        ),
    ],
)
def test_a_wrong_driver_option_names_its_line(read, tmp_path, lines, message):
    with pytest.raises(ConfigurationError) as caught:
        read(f"drivers:\n  a:\n    {lines}").driver_options("a", Options)
    assert str(caught.value) == f"{tmp_path / 'job.yaml'}{message}"
