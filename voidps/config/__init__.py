"""A job's settings, from keywords, a job file or a launcher's environment.

Start reading at `configuration`. Of voidps, it imports only `errors`.
"""

from voidps.config.address import Address
from voidps.config.configuration import VoidConfiguration
from voidps.config.options import DriverOptions
from voidps.config.values import Count, PositiveCount, Seconds

__all__ = ["Address", "Count", "DriverOptions", "PositiveCount", "Seconds", "VoidConfiguration"]
