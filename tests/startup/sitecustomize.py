"""Python runs this in each process that the tests start: `conftest` puts it on the path.

At its usual rate, the collector takes a quarter of the time of importing PyTorch or numba, and
its last pass over them half a second.
"""

import atexit
import gc

gc.set_threshold(200_000)
atexit.register(gc.freeze)
