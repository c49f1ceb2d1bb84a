"""The keys under `drivers: averaging:`."""

from dataclasses import asdict
from typing import Annotated

from pydantic import PlainSerializer, PlainValidator

from voidps import DriverOptions, PositiveCount, Seconds
from voidps.averaging.strategies import Arithmetic, Strategy, as_strategy


class AveragingOptions(DriverOptions):
    frequency: PositiveCount = 20
    round_timeout: Seconds | None = 60.0
    strategy: Annotated[Strategy, PlainValidator(as_strategy), PlainSerializer(asdict)] = (
        Arithmetic()
    )
