"""What a node's process tells its launcher: marked lines in its output, which every backend has.

A supervised script loads this module with the package, so it imports only `errors`.
"""

import contextlib
import json
import os
import sys

from voidps.errors import ConfigurationError, HandshakeError

REPORT_MARK = "\x1evoidps "
USAGE_ERRORS = (ConfigurationError, HandshakeError)  # another try would end the same way


def report_line(**report: object) -> str:
    return f"{REPORT_MARK}{json.dumps(report)}\n"


def send_report(line: str) -> None:
    with contextlib.suppress(OSError):  # the launcher was killed
        os.write(2, line.encode())


def report_uncaught_error() -> None:
    """At a script's exit. Python keeps the error for us, whatever `sys.excepthook` has become."""
    error = getattr(sys, "last_value", None)
    if isinstance(error, BaseException) and BaseExceptionGroup("", [error]).subgroup(USAGE_ERRORS):
        send_report(report_line(misconfigured=True))
