"""Makes the secret that a job's nodes share."""

import os
import secrets
from pathlib import Path

from voidps.errors import ConfigurationError


def write_secret(path: Path) -> None:
    """Write a new secret that only its owner can read. An existing file is never replaced."""
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        raise ConfigurationError(f"{path} exists; to replace a secret, remove it first") from None
    except OSError as error:
        raise ConfigurationError(f"cannot write {path}: {error.strerror}") from None
    with open(descriptor, "w", encoding="ascii") as file:
        file.write(secrets.token_urlsafe(32) + "\n")
