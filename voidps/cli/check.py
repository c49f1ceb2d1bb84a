"""`voidps check`."""

import json
import sys

from voidps.cli.text import printable
from voidps.config import VoidConfiguration
from voidps.errors import ConfigurationError
from voidps.launch.preflight import check_job, check_workers_have_work


def print_resolved(config: VoidConfiguration) -> None:
    provider = check_job(config)
    try:
        check_workers_have_work(config, provider)
    except ConfigurationError as error:  # no fault if the workers are programs started otherwise
        print(f"warning: {printable(error)}", file=sys.stderr)
    drivers = zip(config.drivers, provider.drivers, strict=True)
    options = {name: driver.options.model_dump(mode="json") for name, driver in drivers}
    print(json.dumps(config.job_settings() | {"drivers": options}, indent=2))
