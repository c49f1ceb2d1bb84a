import pytest

from voidps import ConfigurationError, VoidConfiguration
from voidps.streaming import StreamingDriver


def options_of(tmp_path, line):
    path = tmp_path / "job.yaml"
    path.write_text(f"drivers:\n  streaming:\n    {line}\n")
    return VoidConfiguration.from_yaml(path).driver_options("streaming", StreamingDriver.Options)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("", ("auto", 1, None)),
        ("frequency:", ("auto", 1, None)),
        ("frequency: '4'", (4, 1, None)),
        ("bits: 32", ("auto", 32, None)),
        ("max_rate: 5Mbit", ("auto", 1, 625_000)),
        ("max_rate: 5 Mbit/s", ("auto", 1, 625_000)),
        ("max_rate: 1.5mbps", ("auto", 1, 187_500)),
        ("max_rate: 500kB", ("auto", 1, 500_000)),
        ("max_rate: 1MiB", ("auto", 1, 1 << 20)),
        ("max_rate: 2000", ("auto", 1, 2000)),
        ("max_rate: none", ("auto", 1, None)),
    ],
)
def test_options_as_people_write_them(tmp_path, line, expected):
    options = options_of(tmp_path, line)
    assert (options.frequency, options.bits, options.max_rate) == expected
    assert StreamingDriver.Options.model_validate_json(options.model_dump_json()) == options


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("frequency: 0", "auto, or a whole number"),
        ("frequency: true", "auto, or a whole number"),
        ("frequency: 1.5", "auto, or a whole number"),
        ("bits: 3", "1, 2, 4, 8 or 32"),
        ("bits: true", "1, 2, 4, 8 or 32"),
        ("max_rate: fast", "5Mbit or 500kB"),
        ("max_rate: 5M", "5Mbit or 500kB"),
        ("max_rate: 5Mb", "5Mbit or 500kB"),
        ("max_rate: 5", "at least 1kB"),
        ("frequncy: 2", "did you mean 'frequency'"),
    ],
)
def test_a_wrong_option_is_named_with_its_line(tmp_path, line, cause):
    with pytest.raises(ConfigurationError, match=f"job.yaml:3: .*{cause}"):
        options_of(tmp_path, line)
