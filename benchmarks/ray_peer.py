"""Runs a function with Ray, in a network namespace that has nothing but loopback.

Ray's start-up looks for its own address through a public DNS server, and its usage statistics ask
cloud metadata addresses. With no route out, neither leaves the machine.
"""

import importlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import ROOT
from benchmarks.harness import Unavailable, require, sized


def isolated(command):
    """The command line that runs `command` in a fresh network namespace with loopback only."""
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    script = 'ip link set lo up && exec "$@"'
    prefix = ["unshare", "--net", *as_root, "sh", "-c", script, "sh"]
    require("ray")
    try:
        subprocess.run([*prefix, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        raise Unavailable("Ray runs in a network namespace, and none can be made here") from None
    return [*prefix, *map(str, command)]


def call_with_ray(function, *arguments, timeout=600):
    """Call "module:function" in a new process with a local Ray running, and return its result.

    The arguments and the result must be JSON data.
    """
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "result.json")
        command = [sys.executable, "-m", "benchmarks.ray_peer", function, json.dumps(arguments)]
        environment = {**os.environ, "RAY_USAGE_STATS_ENABLED": "0", "PYTHONPATH": str(ROOT)}
        subprocess.run(isolated([*command, result]), env=environment, timeout=timeout, check=True)
        return json.loads(result.read_text())


def main(function, arguments, result):
    if subprocess.check_output(["ip", "route", "show"]):
        sys.exit("this module is started by call_with_ray, which takes the network away first")
    import ray

    module, name = function.split(":")
    ray.init(
        address="local",
        include_dashboard=False,
        **sized({}, {"num_cpus": 1, "object_store_memory": 80 << 20}),
        logging_level="ERROR",
        _node_ip_address="127.0.0.1",
    )
    try:
        value = getattr(importlib.import_module(module), name)(*json.loads(arguments))
    finally:
        ray.shutdown()
    Path(result).write_text(json.dumps(value))


if __name__ == "__main__":
    main(*sys.argv[1:])
