"""Starting and ending other processes, and the signals that ask for an end, on every system."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NoReturn

if TYPE_CHECKING:
    from psutil import Process

_STOP_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGXCPU", "SIGBREAK")
STOP_SIGNALS = [number for number in signal.Signals if number.name in _STOP_NAMES]
"""What a user, a closing terminal or a scheduler sends, as far as this system has them."""
CLOSED_PIPE = 13
"""SIGPIPE's number, for exit statuses. Windows has no such signal."""

ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
"""Environment variables for a child that has one core to itself."""

if sys.platform == "win32":
    OWN_GROUP: dict[str, Any] = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
else:
    OWN_GROUP: dict[str, Any] = {"start_new_session": True}
"""Arguments of `Popen` that keep Ctrl-C from a child, so that its parent decides how it stops."""


def descendants(pid: int) -> list["Process"]:
    import psutil

    try:
        return psutil.Process(pid).children(recursive=True)
    except psutil.Error:
        return []


def kill_all(doomed: Iterable["Process"]) -> None:
    import psutil

    for process in doomed:
        with suppress(psutil.Error):
            process.kill()


def kill_descendants(pid: int) -> None:
    """Kill all that a process has started, such as a simulator that its environment had no chance to close."""
    kill_all(descendants(pid))


def kill_group(child: subprocess.Popen[bytes]) -> None:
    """Kill a child of `OWN_GROUP`. The group still holds what the child started, even if the child has died."""
    if sys.platform != "win32" and hasattr(os, "killpg"):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)
    child.kill()
    child.wait()


def leave_now(status: int) -> NoReturn:
    """End this process and its descendants from any thread, whatever the other threads are doing."""
    kill_descendants(os.getpid())
    os._exit(status)


def is_alive(process: "Process") -> bool:
    import psutil

    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def signal_main_thread(number: int) -> None:
    """Except on Windows, this also breaks into a system call that the thread waits in."""
    if sys.platform == "win32":
        signal.raise_signal(number)
    else:
        signal.pthread_kill(threading.main_thread().ident or 0, number)


def how_it_ended(status: int) -> str:
    """A child's exit status in words."""
    if status >= 0:
        return f"exit status {status}"
    name = next((number.name for number in signal.Signals if number == -status), str(-status))
    hint = ", which is also how the system ends a process when memory runs out" if name == "SIGKILL" else ""
    return f"signal {name}{hint}"
