"""Running an `async def` test on virtual time."""

import functools

from voidps.testing import run_simulated


def simulated(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        run_simulated(test(*args, **kwargs))

    return run
