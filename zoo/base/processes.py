"""Starting and ending other processes, and the signals that ask for an end, on every system."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from typing import Any, NoReturn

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


def kill_descendants(pid: int) -> None:
    """Kill all that a process has started, such as a simulator that its environment had no chance to close."""
    import psutil

    with suppress(psutil.Error):
        for descendant in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                descendant.kill()


def kill_family(child: subprocess.Popen[bytes]) -> None:
    """Kill a child and its descendants, unless it has ended already."""
    if child.poll() is None:
        kill_descendants(child.pid)
        child.kill()
        child.wait()


def leave_now(status: int) -> NoReturn:
    """End this process and its descendants from any thread, whatever the other threads are doing."""
    kill_descendants(os.getpid())
    os._exit(status)


def wait_for_end(pid: int) -> None:
    """Wait until a process that need not be our child has ended."""
    import psutil

    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)


def private_stdin() -> int:
    """A descriptor for stdin that nothing else knows of. Stdin itself is empty afterwards.

    On Windows, a pending read of stdin blocks whatever else touches it, and loading NumPy's libraries does.
    """
    private = os.dup(0)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    return private


def become_server() -> tuple[int, int]:
    """In a child that answers its parent: the descriptors of the requests and of the replies."""
    requests = private_stdin()
    replies = os.dup(1)
    os.dup2(2, 1)  # What is printed must not be taken for a reply.
    # A scheduler signals every process, and the trainer decides. A simulator would inherit SIG_IGN, but not this.
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: None)
    return requests, replies


def how_it_ended(status: int) -> str:
    """A child's exit status in words."""
    if status >= 0:
        return f"exit status {status}"
    name = next((number.name for number in signal.Signals if number == -status), str(-status))
    hint = ", which is also how the system ends a process when memory runs out" if name == "SIGKILL" else ""
    return f"signal {name}{hint}"
