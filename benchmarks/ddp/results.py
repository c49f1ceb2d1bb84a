"""Every run is appended to one file, so that rows can share runs and be measured in pieces."""

import json
import os
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from benchmarks.ddp.job import WARM_UP, Figures, Job, Outcome, run
from benchmarks.ddp.methods import ALONE, Method
from benchmarks.ddp.workloads import Workload
from benchmarks.harness import sized

FILE = Path(os.environ.get("VOIDPS_BENCHMARK_RESULTS", "runs/benchmarks/results.jsonl"))
REUSE = {
    "none": (),
    "scores": ("peer's score",),
    "peers": ("peer's score", "peer's time"),
    "all": ("peer's score", "peer's time", "voidps"),
}
HOW_PEERS_RUN = (
    "A peer's steps are all alike, and its score does not depend on the link. So its score is that"
    " of a whole run on an unshaped link, and its time and bytes follow from a part of a run here."
    " They leave out its start-up, while voidps's include joining and the closing exchange."
)
_STEPS_OF_ALL_ALONE = 4000
"""The whole of a four-worker run."""


class Results:
    """Runs a job, unless this process has done so, or `reuse` allows a result from the file."""

    def __init__(self, reuse: str) -> None:
        self._reusable = REUSE[reuse]
        self._fresh: dict[str, Any] = {}

    def kept(self, key: str, kind: str, measure: Callable[[], Any]) -> Any:
        if (result := self._find(key, kind)) is None:
            result = self._fresh[key] = measure()
            FILE.parent.mkdir(parents=True, exist_ok=True)
            with FILE.open("a") as file:
                file.write(json.dumps([key, result], default=str) + "\n")
        return result

    def outcome(self, job: Job) -> Outcome:
        kind = "peer's time" if job.steps else "peer's score"
        kind = kind if job.method.timed_steps else "voidps"
        with_curve = self._find(repr(replace(job, curve=True)), kind)
        result = with_curve or self.kept(repr(job), kind, lambda: asdict(run(job)))
        return Outcome([Figures(**each) for each in result["workers"]], result["master_bytes"])

    def scored(self, method: Method, workload: Workload, curve: bool = False) -> Outcome:
        """The cheapest whole run."""
        job = Job(method, workload, method.cheapest_link, only_first=method == ALONE, curve=curve)
        return self.outcome(job)

    def timed(self, method: Method, workload: Workload, link: str) -> Outcome:
        """The shortest run that gives the time and the bytes of a step."""
        steps = method.timed_steps and sized(method.timed_steps, WARM_UP + 4)
        if method == ALONE:  # later steps are slower, so it takes the same ones as voidps
            steps = sized(_STEPS_OF_ALL_ALONE // workload.workers, steps)
        return self.outcome(Job(method, workload, "unshaped" if method == ALONE else link, steps))

    def whole(self, method: Method, workload: Workload, link: str, curve: bool = False) -> Outcome:
        """A whole run on the link. For a peer it is put together as HOW_PEERS_RUN says."""
        if method.timed_steps is None:
            return self.outcome(Job(method, workload, link, curve=curve))
        scored = self.scored(method, workload, curve).workers[0]
        part = self.timed(method, replace(workload, seed=0), link)
        seconds, traffic = part.worst("seconds_a_step"), part.worst("bytes_a_step")
        points = [(step, step * seconds, score) for step, _, score in scored.curve]
        totals = workload.steps * seconds, workload.steps * traffic
        return Outcome([Figures(seconds, traffic, *totals, scored.score, points)])

    def _find(self, key: str, kind: str) -> Any:
        if key not in self._fresh and kind in self._reusable and FILE.exists():
            return dict(json.loads(line) for line in FILE.read_text().splitlines()).get(key)
        return self._fresh.get(key)
