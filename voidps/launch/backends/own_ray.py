"""The Ray that a launcher starts when it is given no cluster. It runs under a keeper.

Started in the launcher itself, two of Ray's agents would outlive a killed launcher by a long time.
"""

import contextlib
import json
import logging
import os
import signal
import subprocess
import sys
from collections.abc import Iterator

import ray

from voidps.launch.backends import keeper

FOLLOWS_UV = "RAY_ENABLE_UV_RUN_RUNTIME_ENV"


@contextlib.contextmanager
def own_ray() -> Iterator[str]:
    """Gives its address."""
    command = json.dumps([sys.executable, "-P", "-m", __name__])
    with subprocess.Popen(
        keeper.RUN,
        env={**os.environ, keeper.COMMAND: command, FOLLOWS_UV: "0"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        process_group=0,
    ) as process:
        assert process.stdout is not None
        if not (address := process.stdout.readline().strip()):
            raise RuntimeError("it has ended, with the output above")
        try:
            yield address
        finally:
            process.send_signal(signal.SIGINT)


def _serve() -> None:
    with open(os.dup(1), "w") as launcher:
        os.dup2(2, 1)
        ray.init("local", include_dashboard=False, logging_level=logging.WARNING)
        # SIGTERM says that the launcher was killed. Nodes have until our SIGKILL to save.
        signal.signal(signal.SIGTERM, lambda *_: None)
        print(ray.get_runtime_context().gcs_address, file=launcher)
    while True:
        signal.pause()


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        _serve()
