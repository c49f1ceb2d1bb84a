"""The variables through which a launcher hands a job to a script."""

import json
import os
from typing import Any

from voidps.config.address import Address
from voidps.config.problems import Origins
from voidps.errors import ConfigurationError

RESOLVED_JOB = "VOIDPS_CONFIG"
JOB_FILE = "VOIDPS_JOB"
RANK = "VOIDPS_RANK"
SECRET = "VOIDPS_SECRET"
LAUNCH_TOKEN = "VOIDPS_LAUNCH_TOKEN"
_TORCHRUN = ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")


def under_torchrun() -> bool:
    return all(os.environ.get(name) for name in _TORCHRUN)


def is_torchrun_restart() -> bool:
    return os.environ.get("TORCHELASTIC_RESTART_COUNT", "0") != "0"


def pack(settings: dict[str, Any], origins: Origins) -> str:
    return json.dumps({"settings": settings, "origins": list(origins.items())})


def unpack(text: str) -> tuple[dict[str, Any], Origins]:
    try:
        job = json.loads(text)
        return dict(job["settings"]), {tuple(key): place for key, place in job["origins"]}
    except (ValueError, KeyError, TypeError):
        raise ConfigurationError(
            f"{RESOLVED_JOB} does not hold a job. Only a launcher sets it; "
            f"to name a job file, use {JOB_FILE}"
        ) from None


def integer(name: str) -> int:
    text = os.environ[name]
    if not text.strip().isdecimal():
        raise ConfigurationError(f"the variable {name} should be a whole number, not {text!r}")
    return int(text)


def torchrun_settings(given: dict[str, Any]) -> dict[str, Any]:
    """What torchrun's variables add to the settings that were `given`."""
    rank, size = integer("RANK"), integer("WORLD_SIZE")
    settings: dict[str, Any] = {"rank": rank, "workers": size, "hosts_master": rank == 0}
    if os.environ.get("LOCAL_RANK"):
        settings["local_rank"] = integer("LOCAL_RANK")
    if given.get("master"):
        return settings
    taken = integer("MASTER_PORT")  # by torchrun's own store
    port = taken + 1 if taken < 65535 else taken - 1
    if os.environ.get("LOCAL_WORLD_SIZE") == str(size):
        return settings | {"master": str(Address("127.0.0.1", port))}
    master = Address(os.environ["MASTER_ADDR"].strip("[]"), port)
    if rank == 0 and not given.get("bind") and master.host not in ("localhost", "127.0.0.1", "::1"):
        # On its own machine the name often resolves to 127.0.1.1, which no peer can reach.
        settings["bind"] = str(Address("::" if ":" in master.host else "0.0.0.0", port))
    return settings | {"master": str(master)}
