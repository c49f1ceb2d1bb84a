from pathlib import Path

import pytest

from voidps.config import VoidConfiguration
from voidps.errors import ConfigurationError
from voidps.launch.backends.shipping import Shipment, unpack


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
    staged = unpack(shipment.pack(), tmp_path / "staged")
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


def test_ignore_files_count_links_are_followed_and_programs_stay_executable(tmp_path):
    job = tmp_path / "job"
    for name in ("a.log", "keep.log", "data/big", "sub/data", "sub/b.log", "sub/own", "own"):
        (job / name).parent.mkdir(parents=True, exist_ok=True)
        (job / name).touch(0o755)
    (job / ".gitignore").write_bytes(b"\xef\xbb\xbf*.log\r\n!keep.log\r\ndata/\r\n")
    (job / "sub/.rayignore").write_text("/own")
    (tmp_path / "outside").write_text("content")
    (job / "link").symlink_to(tmp_path / "outside")
    copy = unpack(Shipment.of(VoidConfiguration(folder=job)).pack(), tmp_path / "copy")
    names = {str(path.relative_to(copy)) for path in copy.rglob("[!.]*") if path.is_file()}
    assert names == {"keep.log", "sub/data", "own", "link"}
    assert (copy / "link").read_text() == "content" and not (copy / "link").is_symlink()
    assert (copy / "own").stat().st_mode & 0o100


def test_a_copy_keeps_what_scripts_wrote_and_is_made_elsewhere_if_need_be(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    (tmp_path / "job").mkdir()
    (tmp_path / "job/train.py").write_text("new")
    archive = Shipment.of(VoidConfiguration(folder=tmp_path / "job")).pack()
    copy = unpack(archive, tmp_path / "copy")
    for name in ("train.py", "result"):
        (copy / name).write_text("old")
    unpack(archive, copy)
    assert [(copy / name).read_text() for name in ("train.py", "result")] == ["new", "old"]
    assert (unpack(archive, copy / "result/below-a-file") / "train.py").read_text() == "new"


def test_too_much_to_copy_names_the_largest_file(tmp_path):
    with (tmp_path / "corpus.txt").open("wb") as sparse:
        sparse.truncate(513 << 20)
    with pytest.raises(ConfigurationError, match=r"over 512 MiB.*corpus\.txt"):
        Shipment.of(VoidConfiguration(folder=tmp_path)).pack()


@pytest.mark.parametrize(
    ("here", "there"), [("/p", "/c"), ("/p/code", "/c/code"), ("/home", "/c/configs")]
)
def test_the_working_directory_moves_with_the_files(here, there):
    shipment = Shipment.of(VoidConfiguration(folder="/p/configs", script="../code/train.py"))
    assert shipment.directory_at(Path("/c"), Path(here)) == Path(there)
