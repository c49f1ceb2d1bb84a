"""The keys under `drivers: streaming:`."""

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, PlainValidator

from voidps import DriverOptions

_BITS = (1, 2, 4, 8, 32)
_RATE = re.compile(r"(\d+\.?\d*|\.\d+) *([kKmMgG]i?)?(bit|bps|B|)(?:/s)?")
_LEAST_BYTES_A_SECOND = 1000


def _frequency(value: Any) -> Any:
    if value == "auto":
        return value
    if not str(value).isdecimal() or int(value) < 1:
        raise ValueError(f"should be auto, or a whole number of steps from 1, not {value!r}")
    return int(value)


def _bits(value: Any) -> int:
    if str(value) not in map(str, _BITS):
        raise ValueError(f"should be 1, 2, 4, 8 or 32, not {value!r}")
    return int(value)


def _bytes_a_second(value: Any) -> float | None:
    if value is None or str(value).lower() == "none":
        return None
    match = _RATE.fullmatch(str(value).strip())
    if match is None or (match[2] and not match[3]):
        raise ValueError(f"should be a rate such as 5Mbit or 500kB, not {value!r}")
    number, prefix, unit = match.groups("")
    power = " kmg".index(prefix[:1].lower() or " ")
    rate = float(number) * float(1024 if prefix.endswith("i") else 1000) ** power
    rate /= 1 if unit in ("B", "") else 8
    if rate < _LEAST_BYTES_A_SECOND:
        raise ValueError(f"should be at least 1kB a second, and {value!r} is {rate:g} bytes")
    return rate


class StreamingOptions(DriverOptions):
    frequency: Annotated[Literal["auto"] | int, BeforeValidator(_frequency)] = "auto"
    bits: Annotated[int, PlainValidator(_bits)] = 1
    max_rate: Annotated[float | None, BeforeValidator(_bytes_a_second)] = None
    """In bytes a second."""
