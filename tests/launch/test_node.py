"""`voidps node` and `voidps status`: jobs with no supervisor."""

import json
import shutil
import signal

from tests.launch.commands import COUNTER, VOIDPS


def start_master(job, *flags):
    master = job.start("node", "job.yaml", "--role", "master", *flags)
    return master, master.expect(r"listening at (\S+)")[0]


def start_worker(job, address, *flags, **variables):
    flags = ("--role", "worker", "--set", f"master={address}", *flags)
    return job.start("node", "job.yaml", *flags, **variables)


def test_nodes_started_by_hand_share_a_secret_and_show_their_status(job):
    job.start("keygen", "key").ends_with(0)
    job.write(workers=2, master="127.0.0.1:0", secret_file="key")
    master, address = start_master(job)
    workers = [start_worker(job, address, GATE=job.gate) for _ in range(2)]
    assert sorted(worker.expect(r"rank (\d) waits")[0] for worker in workers) == ["0", "1"]

    assert "rank 1 is taken" in start_worker(job, address, "--rank", 1).ends_with(1)
    stranger = start_worker(job, address, "--set", "secret_file=", VOIDPS_SECRET="wrong")
    assert "secret" in stranger.ends_with(2).splitlines()[-1]
    watch = job.start("status", address, "--json", "--watch", "--secret-file", "key")
    watch.expect(r'"loss": 0.5.*"loss": 0.5')
    secret = (job.folder / "key").read_text().strip()
    table = job.start("status", address, VOIDPS_SECRET=secret).ends_with(0)
    assert "loss=0.5 note=[bold]\\x1b[2J" in table
    assert all(word in table for word in ("master", "worker 1", "steps/s", "lag", "last contact"))
    command_lines = [each.cmdline() for node in workers for each in node.descendants()]

    job.gate.touch()
    outputs = [command.ends_with(0) for command in (master, watch, *workers)]
    assert job.model()["count"].tolist() == [20, 20]
    status = json.loads(watch.output.splitlines()[0])
    assert [worker["rank"] for worker in status["workers"]] == [0, 1]
    assert status["workers"][0].keys() >= {"steps", "bytes_sent", "bytes_received"}
    files = [path.read_bytes() for path in job.output.rglob("*") if path.is_file()]
    assert secret not in repr([outputs, command_lines, files])


def test_the_master_hears_of_a_script_whose_rank_only_it_knows(job):
    job.write(COUNTER.replace("server.finish()", "pass"), master="127.0.0.1:0")
    master, address = start_master(job)
    start_worker(job, address).ends_with(0)
    master.ends_with(0)
    assert job.model()["count"].tolist() == [20]


def test_a_terminated_master_checkpoints_and_resumes(job):
    job.write(master="127.0.0.1:0")
    master, address = start_master(job)
    worker = start_worker(job, address, GATE=job.gate)
    worker.expect("waits")
    job.start("status", address, "--json", "--watch").expect('"steps": 10')
    worker.process.send_signal(signal.SIGTERM)
    worker.ends_with(130)
    master.process.send_signal(signal.SIGTERM)
    assert "--resume" in master.ends_with(130)
    assert job.summary()["outcome"] == "interrupted"

    master, address = start_master(job, "--resume")
    assert "starts at 10" in start_worker(job, address).ends_with(0)
    master.ends_with(0)
    assert job.model()["count"].tolist() == [20]


def test_a_master_without_files_adopts_the_run_with_its_output_on_a_full_disk(job):
    job.write(master="127.0.0.1:0", failure_timeout=3)
    master, address = start_master(job)
    worker = start_worker(job, address, "--set", "output=own", GATE=job.gate)
    worker.expect("waits")
    master.kill_all()
    shutil.rmtree(job.output)
    job.gate.touch()
    flags = ("node", "job.yaml", "--role", "master", "--set", f"master={address}", "--adopt")
    job.start(*flags, program=("sh", "-c", '"$@" >/dev/full 2>&1', "sh", *VOIDPS)).ends_with(0)
    worker.ends_with(0)
    assert job.model()["count"].tolist() == [20]
    assert job.summary()["master"]["recovered"]["from"] == "worker 0"
