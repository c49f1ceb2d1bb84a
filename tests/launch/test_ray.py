"""`voidps run --on ray` on a cluster of two machines: network namespaces with no route out.

The second machine has an empty disk in place of the job's folder, and one for Ray's files.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.launch.commands import COUNTER, VOIDPS, survivors
from tests.launch.test_faults import STUBBORN
from voidps import ConfigurationError, VoidConfiguration
from voidps.launch.backends.ray_backend import RayBackend
from voidps.launch.job import launch

HEAD, OTHER = "10.77.0.1", "10.77.0.2"
RAY = (sys.executable, "-m", "ray.scripts.scripts", "start", "--block", "--num-cpus", 1)
RAY += ("--object-store-memory", 80 << 20, "--disable-usage-stats")
HOLD = ("sh", "-c", "ip link set lo up && echo ready && exec sleep 600")


def inside(namespace):
    user = () if os.geteuid() == 0 else ("--user", "--preserve-credentials")
    return ("nsenter", "--target", str(namespace.process.pid), "--net", "--mount", *user)


@pytest.fixture
def machines(job):
    """The command prefixes of two namespaces that are joined by a veth pair."""
    unshare = ("unshare", "--net", "--mount", *(() if os.geteuid() == 0 else ("--map-root-user",)))
    probe = " ".join(unshare) + " ip link add wire type veth peer name end"
    if problem := subprocess.run(probe, shell=True, capture_output=True, text=True).stderr:
        pytest.skip(f"network namespaces cannot be made here: {problem}")
    head = job.start(*HOLD, program=unshare)
    head.expect("ready")
    other = job.start(*HOLD, program=(*inside(head), "unshare", "--net", "--mount"))
    other.expect("ready")
    subprocess.run([*inside(other), "mount", "-t", "tmpfs", "disk", job.folder], check=True)
    pair = f"ip link add wire type veth peer name wire netns {other.process.pid}"
    subprocess.run([*inside(head), *pair.split()], check=True)
    for namespace, address in ((head, HEAD), (other, OTHER)):
        setup = f"ip address add {address}/24 dev wire && ip link set wire up"
        subprocess.run([*inside(namespace), "sh", "-c", setup], check=True)
    return (*inside(head), f"--wd={job.folder}"), inside(other)


@pytest.fixture
def cluster(job, machines, monkeypatch):
    """The command prefix of the head."""
    head, other = machines
    # The paths of Ray's sockets have to be short.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, contextlib.closing(job):
        monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        monkeypatch.setenv("RAY_TMPDIR", folder)
        monkeypatch.setenv("RAY_AUTH_TOKEN", os.urandom(32).hex())
        monkeypatch.setenv("PYTHONUNBUFFERED", "1")
        job.gate = Path(folder, "gate")
        flags = ("--head", "--include-dashboard", "false", "--node-ip-address", HEAD)
        job.start(*flags, program=(*head, *RAY)).expect("Ray runtime started")
        subprocess.run([*other, "mount", "-t", "tmpfs", "disk", Path(folder, "ray")], check=True)
        flags = ("--address", f"{HEAD}:6379", "--node-ip-address", OTHER)
        job.start(*flags, program=(*other, *RAY)).expect("Ray runtime started")
        monkeypatch.setenv("RAY_ADDRESS", f"{HEAD}:6379")
        yield head


@pytest.mark.lengthy
@pytest.mark.timeout(500)
def test_on_a_cluster(job, cluster):
    """Two launches share it, as it is slow to start."""
    shipped_placed_encrypted_and_restarted(job, cluster)
    relays_beside_their_workers_until_the_launcher_is_killed(job, cluster)


def shipped_placed_encrypted_and_restarted(job, head):
    voidps = (*head, *VOIDPS)
    (job.folder / "helper.py").write_text(
        "import os\nprint('helper from', __file__)\n"
        "open('note', 'w').write(os.environ['TOKEN'][::-1] + os.environ.get('PRIVATE', ''))"
    )
    job.write(
        "import helper\n" + COUNTER,
        workers=2,
        resources={"worker": {"num_cpus": 1}},
        connect_timeout=120,
        pass_env=["GATE", "TOKEN"],
    )
    # Ray knows `uv run` by a parent's command line, and then looks for the project's file.
    (job.folder / "uv").symlink_to("/bin/sh")
    (job.folder / "run").write_text('"$@"; exit $?')
    under_uv = (*head, "./uv", "run", *VOIDPS)
    token = os.urandom(8).hex()
    run = job.run("--on", "ray", program=under_uv, GATE=job.gate, TOKEN=token, PRIVATE="no")
    run.expect("waits", 2)
    workers = [psutil.Process(int(pid)) for pid in run.expect(r"starts at 0 as (\d+)")]
    copy = job.output / "ray" / OTHER
    assert set(run.expect("helper from (.*)/helper.py")) == {str(job.folder), str(copy)}
    assert run.expect(r"(\S+) does not share .* runs in (.*)") == [(OTHER, str(copy))]
    assert {worker.cwd() for worker in workers} == {str(job.folder), str(copy)}
    assert not copy.exists()  # on this machine
    assert {Path(f"/proc/{each.pid}/cwd/note").read_text() for each in workers} == {token[::-1]}

    [address] = run.expect(rf"the master is at ({HEAD}:\d+)")
    job.start("status", address, program=voidps).ends_with(2)
    secret = (job.output / "run.secret").read_text().strip()
    watch = job.start("status", address, "--json", "--watch", program=voidps, VOIDPS_SECRET=secret)
    watch.expect('"steps": 10.*"steps": 10')
    shown = str([each.cmdline() for each in (*workers, *workers[0].parents()[:4])])
    assert secret not in shown and token not in shown

    disks = [f"/proc/{actor_of(worker).ppid()}/root" for worker in workers]
    workers[0].kill()
    actor_of(workers[1]).kill()  # as when Ray loses a machine
    run.expect("starts at 10", 2)
    assert survivors(workers) == []
    job.gate.touch()
    assert token not in run.ends_with(0)
    assert job.model()["count"].tolist() == [20, 20]
    assert "ends with [20.0, 20.0]" in (job.output / "logs" / "worker-1.log").read_text()
    folders = [f"{disk}{each}" for disk in disks for each in (job.folder, os.environ["RAY_TMPDIR"])]
    files = [file for folder in folders for file in Path(folder).rglob("*")]
    assert sum(file.name == "raylet.out" for file in files) >= 2
    assert not [each for each in files if each.is_file() and token.encode() in each.read_bytes()]
    assert not list(job.folder.glob(".voidps*"))


def relays_beside_their_workers_until_the_launcher_is_killed(job, head):
    job.gate.unlink()
    script = STUBBORN + COUNTER.replace("params = ", "print('local', config.local_rank)\nparams = ")
    job.write(script, workers=3, relays=2, connect_timeout=120, pass_env="GATE")
    # This is how `ray job submit --working-dir` tells a driver.
    submitted = json.dumps({"runtime_env": {"working_dir": str(job.folder / "empty")}})
    (job.folder / "empty").mkdir()
    variables = {"GATE": job.gate, "RAY_JOB_CONFIG_JSON_ENV_VAR": submitted}
    run = job.run("--on", "ray", program=(*head, *VOIDPS), **variables)
    run.expect("waits", 3)
    assert sorted(run.expect(r"worker (\d)\] local (\d)"))[2] == ("2", "0")
    assert sorted(run.expect(r"local (\d)")) == ["0", "0", "1"]
    [address] = run.expect(r"the master is at (\S+)")
    secret = ("--secret-file", job.output / "run.secret")
    watch = job.start("status", address, "--json", "--watch", *secret, program=(*head, *VOIDPS))
    status = json.loads(watch.expect(r'(?m)^{(?:.*"steps": 10){3}.*')[0])
    assert [worker["relay"] for worker in status["workers"]] == [0, 0, 1]

    started = run.descendants()
    for pid in run.expect(r"starts at 0 as (\d+)"):
        raylet = actor_of(psutil.Process(int(pid))).parent()
        for actor in filter(is_actor, raylet.children()):
            started += [actor, *actor.children(recursive=True)]
    assert len(set(started)) == 2 + 5 * 4 + 3 * 2  # an actor, a decoy and a keeper to each node
    run.process.kill()
    assert survivors(started, seconds=30) == []  # benchmarks.launch measures how soon


def is_actor(process):
    return process.name().startswith("ray::NodeActor")


def actor_of(worker):
    return next(filter(is_actor, worker.parents()))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"pass_env": ["PATH", "NOT_SET"]}, "environment has no NOT_SET to pass on"),
        ({"resources": {"worker": {"num_cups": 1}}}, "resources.worker: .*num_cups"),
    ],
)
def test_a_job_that_cannot_start_leaves_the_last_run_in_place(job, settings, cause, monkeypatch):
    monkeypatch.setattr("ray.init", pytest.fail)
    monkeypatch.setattr(sys, "path", list(sys.path))
    job.write(**settings)
    job.output.mkdir(parents=True)
    (job.output / "model.safetensors").touch()
    with pytest.raises(ConfigurationError, match=cause):
        launch(VoidConfiguration.from_yaml(job.folder / "job.yaml"), RayBackend(), view=None)
    assert os.listdir(job.output) == ["model.safetensors"]
