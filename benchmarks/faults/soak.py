"""Ten minutes of lossless load, with a reader so slow that it keeps falling off the log."""

import time

import numpy as np
import psutil

from benchmarks.harness import sized
from benchmarks.job import run_job
from voidps.blocking import ModelParameterServer

MINUTES, SIZE = 10, 25_000
MINUTE = sized(60, 0.1)
PAUSES = (0.02, 0.02, MINUTE / 2)


class Peaks:
    """The most resident memory seen in each minute, in MB."""

    def __init__(self):
        self.began, self.by_minute = time.monotonic(), [0] * MINUTES

    def sample(self):
        """False once the time is up."""
        if (minute := int((time.monotonic() - self.began) / MINUTE)) >= MINUTES:
            return False
        resident = psutil.Process().memory_info().rss // 10**6
        self.by_minute[minute] = max(self.by_minute[minute], resident)
        return True


def serve(config, announce):
    with ModelParameterServer(config, is_master=True) as master:
        announce(master.address)
        peaks = Peaks()
        while peaks.sample():
            time.sleep(MINUTE / 60)
        return peaks.by_minute, master.finish()


def work(config):
    params, snapshots = {"w": np.zeros(SIZE, np.float32)}, []
    with ModelParameterServer(config, params) as server:
        server.add_model_params_subscriber(lambda _: snapshots.append(None))
        peaks = Peaks()
        while peaks.sample():
            params["w"] += 1
            server.sync()
            time.sleep(PAUSES[server.rank])
        server.finish()
    return peaks.by_minute, len(snapshots)


def soak(args):
    settings = {"workers": len(PAUSES), "drivers": {"gradient_sharing": {"compression": "none"}}}
    (peaks, summary), workers = run_job(settings, work, master=serve)
    print(f"{summary['updates']:,} updates; peak MB in each minute\nmaster    {peaks}")
    for rank, (peaks, snapshots) in enumerate(workers):
        print(f"worker {rank}  {peaks}, {snapshots} snapshots")
