"""The `voidps` command. Each command imports what it needs only once it runs."""

from voidps.cli.app import main

__all__ = ["main"]
