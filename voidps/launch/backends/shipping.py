"""Which of a job's files travel to other machines, and where they then are."""

import contextlib
import io
import os
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pathspec import GitIgnoreSpec
from pydantic import BaseModel

from voidps.config import VoidConfiguration
from voidps.errors import ConfigurationError

MARK_PREFIX = ".voidps-mark-"
"""Of the files by which a launcher finds out whether a machine shares its folders."""
_MOST_BYTES = 512 << 20
_Rules = tuple[Path, GitIgnoreSpec]
_NEVER_SHIPPED = frozenset({".git", "__pycache__", "runs"})


@dataclass(frozen=True)
class Shipment:
    """The job file's folder and the script's, laid out as they are under their common root."""

    root: Path
    folders: tuple[Path, ...]
    left_out: tuple[Path, ...]

    @classmethod
    def of(cls, config: VoidConfiguration) -> Self:
        folders = [config.folder or Path.cwd()]
        if config.script is not None and not config.script.is_relative_to(folders[0]):
            folders.append(config.script.parent)
        left_out = tuple(path for path in (config.output, config.secret_file) if path is not None)
        return cls(Path(os.path.commonpath(folders)), tuple(folders), left_out)

    def pack(self) -> bytes:
        """A tar archive of the files, in which links have been followed."""
        try:
            sizes = {path: path.stat().st_size for top in self.folders for path in self._files(top)}
            if sum(sizes.values()) > _MOST_BYTES:
                raise ConfigurationError(
                    f"the job's files are over {_MOST_BYTES >> 20} MiB, too much to copy to "
                    f"another machine; the largest is {max(sizes, key=sizes.__getitem__)}. Name "
                    "data in a .rayignore, and keep it under a path that all machines have"
                )
            archive = io.BytesIO()
            with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:
                for path in {*self.folders, *sizes}:
                    tar.add(path, path.relative_to(self.root), recursive=False)
        except OSError as error:
            raise ConfigurationError(f"cannot copy the job's files: {error}") from None
        return archive.getvalue()

    def directory_at(self, root: Path, directory: Path) -> Path:
        """What stands for the launcher's working directory where the files are under `root`."""
        inside = directory if directory.is_relative_to(self.root) else self.folders[0]
        return root / inside.relative_to(self.root)

    def unpacked_at(self, root: Path, config: VoidConfiguration) -> VoidConfiguration:
        """`config` for a machine that has the files under `root`."""
        script = config.script and root / config.script.relative_to(self.root)
        return config.replace(folder=root / self.folders[0].relative_to(self.root), script=script)

    def with_fixed_paths(self, config: VoidConfiguration) -> VoidConfiguration:
        """Drivers' paths to what does not travel are made absolute, as the folder will move."""
        from voidps.node import TrainerProvider  # Ray's actors load this module, and need no NumPy

        drivers = zip(
            config.drivers.items(), TrainerProvider.from_config(config).drivers, strict=True
        )
        fixed = {name: self._fix(given, driver.options) for (name, given), driver in drivers}
        return config.replace(drivers=fixed)

    def _fix(self, given: Any, validated: Any) -> Any:
        if isinstance(validated, Path) and given is not None:
            path = Path(os.path.normpath(validated))
            travels = any(map(path.is_relative_to, self.folders))
            return (
                given if travels and not any(map(path.is_relative_to, self.left_out)) else str(path)
            )
        if isinstance(given, dict) and isinstance(validated, BaseModel | dict):
            return {key: self._fix(item, dict(validated).get(key)) for key, item in given.items()}
        if isinstance(given, list) and isinstance(validated, list | tuple):
            return list(map(self._fix, given, validated))
        return given

    def _files(self, folder: Path, rules: Sequence[_Rules] = ()) -> Iterator[Path]:
        for file in filter(Path.is_file, (folder / ".gitignore", folder / ".rayignore")):
            lines = file.read_text(encoding="utf-8-sig", errors="replace").splitlines()
            rules = [*rules, (folder, GitIgnoreSpec.from_lines(lines))]
        for path in folder.iterdir():
            if path.name in _NEVER_SHIPPED or path.suffix == ".secret" or path in self.left_out:
                continue
            if path.name.startswith(MARK_PREFIX) or _is_ignored(path, rules):
                continue
            if path.is_file():
                yield path
            elif path.is_dir() and not _is_environment(path) and not _leads_back(path):
                yield from self._files(path, rules)


def unpack(archive: bytes, folder: Path | None) -> Path:
    """Into `folder`, over what is there; or, if this machine cannot have it, into a new one."""
    if folder is not None:
        with contextlib.suppress(OSError):
            return _extract(archive, folder)
    return _extract(archive, Path(tempfile.mkdtemp(prefix="voidps-")))


def _extract(archive: bytes, folder: Path) -> Path:
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extraction_filter = getattr(tarfile, "data_filter", None)  # since Python 3.11.4
        tar.extractall(folder)
    return folder


def _is_ignored(path: Path, rules: Sequence[_Rules]) -> bool:
    slash = "/" if path.is_dir() else ""
    return any(spec.match_file(f"{path.relative_to(top)}{slash}") for top, spec in rules)


def _is_environment(folder: Path) -> bool:
    return (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()


def _leads_back(folder: Path) -> bool:
    return folder.is_symlink() and folder.resolve() in {up.resolve() for up in folder.parents}
