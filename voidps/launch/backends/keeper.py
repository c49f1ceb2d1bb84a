"""Runs one command, and sees to it that nothing the command starts outlives the launcher.

A killed launcher cannot clean up, but its end of this process's standard input closes. This file
is run by path and imports only the standard library, so that it starts in milliseconds.
It ends as the command did: with the same code, or by the same signal.
"""

import contextlib
import ctypes
import json
import os
import resource
import signal
import sys
import threading
import time

RUN = (sys.executable, "-I", "-S", __file__)
COMMAND = "VOIDPS_KEEPER_COMMAND"
DECOY = "--decoy"
KILL_REQUEST = signal.SIGUSR1
_PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_GRACE_SECONDS = 3.0
_PR_SET_CHILD_SUBREAPER = 36


def main() -> int:
    command = json.loads(os.environ.pop(COMMAND))
    signal.pthread_sigmask(signal.SIG_SETMASK, [])  # Ray blocks SIGINT, and children inherit that
    if DECOY in sys.argv:
        if keeper := os.fork():
            return _stand_in_for(keeper)
        os.setpgid(0, 0)
    if sys.platform == "linux":
        # Descendants that lose their parent become ours, even if they left the process group.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    no_input = (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)
    child = os.posix_spawn(
        command[0], command, os.environ, file_actions=[no_input], setsigdef=[signal.SIGINT]
    )
    for number in _PASSED_ON:
        signal.signal(number, lambda number, _: _send(child, number))
    signal.signal(KILL_REQUEST, lambda *_: _send(child, signal.SIGKILL))
    abandoned = threading.Event()
    threading.Thread(target=_end_when_abandoned, args=(child, abandoned), daemon=True).start()

    while (ended := os.wait())[0] != child:
        pass
    _end_orphans()
    if abandoned.is_set() and sys.platform != "linux":
        os.killpg(0, signal.SIGKILL)
    return _end_as(ended[1])


def _stand_in_for(keeper: int) -> int:
    """Be the process that the parent knows, so that whoever kills it leaves the keeper alive."""
    for number in (*_PASSED_ON, KILL_REQUEST):
        signal.signal(number, lambda number, _: _send(keeper, number))
    _, status = os.waitpid(keeper, 0)
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(keeper, signal.SIGKILL)  # what is left if the keeper was killed
    return _end_as(status)


def _end_as(status: int) -> int:
    code = os.waitstatus_to_exitcode(status)
    if code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-code, signal.SIG_DFL)
        signal.raise_signal(-code)
    return code


def _end_when_abandoned(child: int, abandoned: threading.Event) -> None:
    os.read(0, 1)
    abandoned.set()
    _send(child, signal.SIGTERM)
    time.sleep(_GRACE_SECONDS)
    _send(child, signal.SIGKILL)


def _end_orphans() -> None:
    # Helpers such as multiprocessing's resource tracker get a moment to tidy up by themselves.
    patience = time.monotonic() + 0.5
    with contextlib.suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            if time.monotonic() > patience:
                for pid in _children():
                    _send(pid, signal.SIGKILL)
            time.sleep(0.01)


def _children() -> list[int]:
    children = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as stat:
            if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                children.append(int(pid))
    return children


def _send(pid: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)


if __name__ == "__main__":
    sys.exit(main())
