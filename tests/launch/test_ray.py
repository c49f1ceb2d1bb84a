"""`voidps run --on ray` on a cluster of two machines: network namespaces with no route out."""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.launch.commands import COUNTER, VOIDPS, survivors

HEAD, OTHER = "10.77.0.1", "10.77.0.2"
RAY = (sys.executable, "-m", "ray.scripts.scripts", "start", "--block", "--num-cpus", 1)
RAY += ("--object-store-memory", 80 << 20, "--disable-usage-stats")
HOLD = ("sh", "-c", "ip link set lo up && echo ready && exec sleep 600")


def inside(namespace):
    user = () if os.geteuid() == 0 else ("--user", "--preserve-credentials")
    return ("nsenter", "--target", str(namespace.process.pid), "--net", *user)


@pytest.fixture
def machines(job):
    """The command prefixes of two namespaces that are joined by a veth pair."""
    unshare = ("unshare", "--net", *(() if os.geteuid() == 0 else ("--map-root-user",)))
    probe = " ".join(unshare) + " ip link add wire type veth peer name end"
    if problem := subprocess.run(probe, shell=True, capture_output=True, text=True).stderr:
        pytest.skip(f"network namespaces cannot be made here: {problem}")
    head = job.start(*HOLD, program=unshare)
    head.expect("ready")
    other = job.start(*HOLD, program=(*inside(head), "unshare", "--net"))
    other.expect("ready")
    pair = f"ip link add wire type veth peer name wire netns {other.process.pid}"
    subprocess.run([*inside(head), *pair.split()], check=True)
    for namespace, address in ((head, HEAD), (other, OTHER)):
        setup = f"ip address add {address}/24 dev wire && ip link set wire up"
        subprocess.run([*inside(namespace), "sh", "-c", setup], check=True)
    return inside(head), inside(other)


@pytest.fixture
def cluster(job, machines, monkeypatch):
    """The command line of `voidps` on the head."""
    head, other = machines
    # The paths of Ray's sockets have to be short.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, contextlib.closing(job):
        monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        monkeypatch.setenv("RAY_TMPDIR", folder)
        monkeypatch.setenv("RAY_AUTH_TOKEN", os.urandom(32).hex())
        monkeypatch.setenv("PYTHONUNBUFFERED", "1")
        monkeypatch.setenv("GATE", str(job.gate))
        flags = ("--head", "--include-dashboard", "false", "--node-ip-address", HEAD)
        job.start(*flags, program=(*head, *RAY)).expect("Ray runtime started")
        flags = ("--address", f"{HEAD}:6379", "--node-ip-address", OTHER)
        job.start(*flags, program=(*other, *RAY)).expect("Ray runtime started")
        monkeypatch.setenv("RAY_ADDRESS", f"{HEAD}:6379")
        yield (*head, *VOIDPS)


@pytest.mark.timeout(400)
def test_a_job_is_shipped_placed_encrypted_and_restarted(job, cluster):
    (job.folder / "helper.py").write_text("print('helper from', __file__)")
    job.write(
        "import helper\n" + COUNTER,
        workers=2,
        resources={"worker": {"num_cpus": 1}},
        connect_timeout=120,
    )
    run = job.run("--on", "ray", program=cluster)
    run.expect("waits", 2)
    workers = [psutil.Process(int(pid)) for pid in run.expect(r"starts at 0 as (\d+)")]
    assert len({os.readlink(f"/proc/{worker.pid}/ns/net") for worker in workers}) == 2
    assert not any(Path(path).is_relative_to(job.folder) for path in run.expect("helper from (.*)"))

    [address] = run.expect(rf"the master is at ({HEAD}:\d+)")
    job.start("status", address, program=cluster).ends_with(2)
    secret = (job.output / "run.secret").read_text().strip()
    watch = job.start("status", address, "--json", "--watch", program=cluster, VOIDPS_SECRET=secret)
    watch.expect('"steps": 10.*"steps": 10')
    assert secret not in str([each.cmdline() for each in (*workers, *workers[0].parents()[:3])])

    workers[0].kill()
    workers[1].parent().parent().kill()  # its actor, as when Ray loses a machine
    run.expect("starts at 10", 2)
    assert survivors(workers) == []
    job.gate.touch()
    run.ends_with(0)
    assert job.model()["count"].tolist() == [20, 20]
    assert "ends with [20.0, 20.0]" in (job.output / "logs" / "worker-1.log").read_text()
