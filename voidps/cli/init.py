"""`voidps init`."""

import importlib.resources
import shlex
from pathlib import Path

from voidps.errors import ConfigurationError

# The script is stored under another suffix so that it is no module of this package.
_STARTER = {"job.yaml": "job.yaml", "train.py": "train.py.txt"}


def write_starter(folder: Path) -> None:
    templates = importlib.resources.files("voidps.cli") / "starter"
    try:
        if taken := [str(folder / name) for name in _STARTER if (folder / name).exists()]:
            raise ConfigurationError(f"will not overwrite {' and '.join(taken)}")
        folder.mkdir(parents=True, exist_ok=True)
        for name, template in _STARTER.items():
            (folder / name).write_bytes((templates / template).read_bytes())
    except OSError as error:
        raise ConfigurationError(f"cannot write to {folder}: {error.strerror}") from None
    print(f"Wrote job.yaml and train.py. Next: voidps run {shlex.quote(str(folder / 'job.yaml'))}")
