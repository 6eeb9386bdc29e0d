"""The program that a `Worker` runs.

It answers requests until it is asked to stop or its parent ends. If the object that it built has `closers`, a list of
functions, it then calls them in turn.
"""

import atexit
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import cloudpickle
import psutil

from zoo.base import processes, workers
from zoo.base.connections import Connection, has_message, inherited
from zoo.base.shortage import as_shortage
from zoo.base.stacks import users_lines
from zoo.errors import Interrupted, ZooError, first_line

PARENT_SECONDS = 0.5
"""Between two looks at whether the parent lives."""


def _portable(error: Exception) -> ZooError:
    """The parent may be unable to unpickle the error itself, and would not get its traceback."""
    error = as_shortage(error) or error
    portable = ZooError(str(error) if isinstance(error, ZooError) else first_line(error))
    for line in [*users_lines(error), *getattr(error, "__notes__", ())]:
        portable.add_note(line)
    return portable


class Server:
    def __init__(self, parent: int, connection: Connection, control: Connection) -> None:
        self.parent = psutil.Process(parent)
        self.connection = connection
        self.control = control
        self.served: Any = None
        self.is_serving = True
        self.must_stop = False
        self.has_progressed = threading.Event()

    def run(self) -> None:
        signal.signal(signal.SIGTERM, self._leave_call)
        with suppress(EOFError, OSError, KeyboardInterrupt):
            try:
                self._serve()
            finally:
                self.is_serving = False
        if self.served is None:
            sys.exit(128 + signal.SIGTERM if self.must_stop else 1)
        for close in getattr(self.served, "closers", ()):
            self.has_progressed.set()
            with suppress(OSError):
                self.control.send(None)
            close()

    def _serve(self) -> None:
        sys.path[:], patience, first_request = self.connection.recv()
        threading.Thread(target=self._watch, args=(patience,), daemon=True).start()
        self._reply(self._build, first_request)
        while self.served is not None and not self.must_stop:
            has_message(self.connection)
            self._reply(self._call, self.connection.recv_bytes())

    def _build(self, build: Callable[[], Any]) -> None:
        self.served = build()

    def _call(self, request: tuple[str, tuple[Any, ...]]) -> Any:
        method, arguments = request
        return getattr(self.served, method)(*arguments)

    def _reply(self, work: Callable[[Any], Any], request: bytes) -> None:
        try:
            reply = cloudpickle.dumps((work(pickle.loads(request)), None))
        except Exception as error:
            reply = pickle.dumps((None, _portable(error)))
        self.connection.send_bytes(reply)

    def _leave_call(self, number: int, frame: object) -> None:
        """A scheduler signals every process, and then the parent decides. A run replaces this handler, to save."""
        if self.must_stop and self.is_serving:
            self.is_serving = False  # So that a repeated signal does not interrupt the clean-up.
            raise Interrupted(number)

    def _watch(self, patience: workers.Patience) -> None:
        with suppress(OSError):
            while processes.is_alive(self.parent) and not self.control.poll(PARENT_SECONDS):
                pass
        time.sleep(patience.before_interrupting)
        self.must_stop = True
        if self.is_serving:
            processes.signal_main_thread(signal.SIGTERM)

        # With the parent gone, nobody else would end a worker that is stuck.
        while processes.is_alive(self.parent):
            time.sleep(PARENT_SECONDS)
            # Python misses a signal that comes just before a blocking call.
            if self.is_serving and signal.getsignal(signal.SIGTERM) == self._leave_call:
                processes.signal_main_thread(signal.SIGTERM)
        seconds = patience.before_killing
        while self.has_progressed.wait(seconds):
            self.has_progressed.clear()
            seconds = workers.CLOSING_SECONDS
        processes.leave_now(1)


if __name__ == "__main__":
    parent, *handles = map(int, sys.argv[1:])
    atexit.register(processes.kill_descendants, os.getpid())  # Registered first, so it runs last.
    with suppress(psutil.NoSuchProcess):  # The parent has gone already.
        Server(parent, *map(inherited, handles)).run()
