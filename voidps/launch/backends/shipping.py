"""Which of a job's files travel to other machines, and where they then are."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from voidps.config import VoidConfiguration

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

    def stage(self, staging: Path) -> None:
        """Mirror the files under `staging` as links, so that nothing is copied twice."""
        for path in {path for folder in self.folders for path in self._files(folder)}:
            link = staging / path.relative_to(self.root)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(path)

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

    def _files(self, folder: Path) -> Iterator[Path]:
        for path in folder.iterdir():
            if path.name in _NEVER_SHIPPED or path.suffix == ".secret" or path in self.left_out:
                continue
            if path.is_file():
                yield path
            elif path.is_dir() and not _is_environment(path) and not _leads_back(path):
                yield from self._files(path)


def _is_environment(folder: Path) -> bool:
    return (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()


def _leads_back(folder: Path) -> bool:
    return folder.is_symlink() and folder.resolve() in {up.resolve() for up in folder.parents}
