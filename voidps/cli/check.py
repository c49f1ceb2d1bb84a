"""`voidps check`."""

import json

from voidps.config import VoidConfiguration
from voidps.launch.preflight import check_job


def print_resolved(config: VoidConfiguration) -> None:
    drivers = zip(config.drivers, check_job(config).drivers, strict=True)
    options = {name: driver.options.model_dump(mode="json") for name, driver in drivers}
    print(json.dumps(config.job_settings() | {"drivers": options}, indent=2))
