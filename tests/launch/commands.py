"""Runs the real commands, and reads what they print as they print it."""

import contextlib
import json
import os
import re
import subprocess
import sys
import threading

import psutil
from safetensors.numpy import load_file

PATIENCE = 150
VOIDPS = (sys.executable, "-m", "voidps")

# Each rank counts its steps into its own element, so any step lost or doubled shows in the model.
COUNTER = """\
import os, pathlib, time
import numpy as np
from voidps import VoidConfiguration
from voidps.blocking import ModelParameterServer

config = VoidConfiguration.from_env()
params = {"count": np.zeros(config.workers, np.float32)}
with ModelParameterServer(config, params) as server:
    done, _ = server.start_position
    print(f"rank {server.rank} starts at {done} as {os.getpid()}.", flush=True)
    for step in range(done, 20):
        params["count"][server.rank] += 1
        server.sync()
        server.report(loss=0.5, note="[bold]\\x1b[2J")
        if step == 9 and done == 0 and os.environ.get("GATE"):
            print(f"rank {server.rank} waits", flush=True)
            while not pathlib.Path(os.environ["GATE"]).exists():
                time.sleep(0.02)
    server.finish()
    print(f"rank {server.rank} ends with {params['count'].tolist()}", flush=True)
"""
LOSSLESS = {"gradient_sharing": {"compression": "none", "scale": "sum"}}


class Command:
    def __init__(self, arguments, cwd, variables):
        # A launcher is to choose its own limits on threads, as it does for a user.
        inherited = {name: text for name, text in os.environ.items() if name != "OMP_NUM_THREADS"}
        self.process = psutil.Popen(
            list(map(str, arguments)),
            cwd=cwd,
            env={**inherited, "PYTHONDONTWRITEBYTECODE": "", **variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.output = ""
        self._ended = False
        self._changed = threading.Condition()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        with self.process.stdout as lines:
            for line in lines:
                with self._changed:
                    self.output += line
                    self._changed.notify_all()
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    def expect(self, pattern, times=1):
        """Wait until `pattern` has been printed so often, and return what it matched."""
        with self._changed:
            self._changed.wait_for(
                lambda: self._ended or len(re.findall(pattern, self.output)) >= times, PATIENCE
            )
        found = re.findall(pattern, self.output)
        assert len(found) >= times, f"no {pattern!r} in:\n{self.output}"
        return found

    def ends_with(self, code):
        self._reader.join(PATIENCE)
        assert not self._reader.is_alive(), f"still running after:\n{self.output}"
        assert self.process.wait() == code, self.output
        return self.output

    def descendants(self):
        return self.process.children(recursive=True)

    def hosted(self, role):
        return [
            each
            for each in self.descendants()
            if ["voidps.launch.host", role] == each.cmdline()[3:5]
        ]

    def kill_all(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            for process in [self.process, *self.descendants()]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
        self.process.wait()


class Job:
    """A folder with a job file, and the commands that were started in it."""

    def __init__(self, folder):
        self.folder = folder
        self.output = folder / "runs" / "job"
        self.gate = folder / "gate"
        self._commands = []

    def write(self, script=COUNTER, **settings):
        (self.folder / "train.py").write_text(script)
        settings = {"script": "train.py", "drivers": LOSSLESS} | settings
        (self.folder / "job.yaml").write_text(json.dumps(settings))

    def start(self, *arguments, program=VOIDPS, **variables):
        variables = {name: str(value) for name, value in variables.items()}
        self._commands.append(Command([*program, *arguments], self.folder, variables))
        return self._commands[-1]

    def run(self, *arguments, **variables):
        return self.start("run", "job.yaml", *arguments, **variables)

    def summary(self):
        return json.loads((self.output / "summary.json").read_text())

    def model(self):
        return load_file(self.output / "model.safetensors")

    def close(self):
        for command in self._commands:
            command.kill_all()


def survivors(processes, seconds=5):
    """Those of `processes` that are still there after `seconds`. A zombie runs nothing."""

    def is_running(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        return False

    for _ in range(seconds * 10):
        if not (processes := list(filter(is_running, processes))):
            break
        threading.Event().wait(0.1)
    return processes
