"""Python runs this in each process that the tests start: `conftest` puts it on the path.

At its usual rate, the collector takes a quarter of the time of importing PyTorch or numba.
"""

import gc

gc.set_threshold(50_000)
