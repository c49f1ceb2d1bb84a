from pathlib import Path

import pytest

from voidps.config import VoidConfiguration
from voidps.launch.backends.shipping import Shipment


def test_the_job_and_its_script_travel_without_secrets_output_or_environments(tmp_path):
    shipped = {"configs/job.yaml", "configs/data/a.txt", "code/train.py", "code/helper.py"}
    kept = {"configs/key", "configs/old.secret", "configs/out/model", "other/file"}
    for name in shipped | kept | {"code/env/pyvenv.cfg", "code/env/lib.py"}:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "code/loop").symlink_to(tmp_path / "code")
    config = VoidConfiguration(
        folder=tmp_path / "configs", script="../code/train.py", secret_file="key", output="out"
    )
    shipment = Shipment.of(config)
    shipment.stage(staged := tmp_path / "staged")
    assert {
        str(path.relative_to(staged)) for path in staged.rglob("*") if path.is_file()
    } == shipped
    remote = shipment.unpacked_at(Path("/there"), config)
    assert (remote.folder, remote.script) == (Path("/there/configs"), Path("/there/code/train.py"))


@pytest.mark.parametrize(("corpus", "travels"), [("data/a.txt", True), ("../a.txt", False)])
def test_a_drivers_path_follows_the_folder_only_if_its_file_does(tmp_path, corpus, travels):
    config = VoidConfiguration(folder=tmp_path / "job", drivers={"cbow": {"corpus": corpus}})
    fixed = Shipment.of(config).with_fixed_paths(config).drivers
    assert fixed == {"cbow": {"corpus": corpus if travels else str(tmp_path / "a.txt")}}
