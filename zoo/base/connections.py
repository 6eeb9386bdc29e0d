"""Connections between a process and its workers, on every system."""

import os
import select
import subprocess
import sys
import time
from multiprocessing import connection
from typing import Any
from weakref import WeakSet

AWAKE_SECONDS = 1e-3
LOOK_SECONDS = 0.1

_hidden: "WeakSet[Connection]" = WeakSet()


def hide_from_forks(*connections: "Connection") -> None:
    """A forked simulator would keep them open, and the other side would not learn that this one has gone."""
    _hidden.update(connections)


def _close_hidden() -> None:
    for hidden in _hidden:
        hidden.close()


if sys.platform == "win32":
    Connection = connection.PipeConnection
else:
    Connection = connection.Connection
    os.register_at_fork(after_in_child=_close_hidden)


def inheriting(handles: list[int]) -> dict[str, Any]:
    """The arguments of `Popen` that give a child these connections, under the same numbers."""
    if sys.platform == "win32":
        for handle in handles:
            os.set_handle_inheritable(handle, True)
        return {"startupinfo": subprocess.STARTUPINFO(lpAttributeList={"handle_list": handles})}
    return {"pass_fds": handles}


def inherited(handle: int) -> Connection:
    """In that child, the connection. Its own children will not have it."""
    if sys.platform == "win32":
        os.set_handle_inheritable(handle, False)
    else:
        os.set_inheritable(handle, False)
    opened = Connection(handle)
    hide_from_forks(opened)
    return opened


def has_message(source: Connection) -> bool:
    """Waits briefly, at first awake: a core that sleeps between steps is slow to wake, and its caches go cold."""
    if sys.platform == "linux":
        deadline = time.perf_counter() + AWAKE_SECONDS
        watcher = select.poll()
        watcher.register(source, select.POLLIN)
        while time.perf_counter() < deadline:
            if watcher.poll(0):
                return True
            os.sched_yield()
    return source.poll(LOOK_SECONDS)
