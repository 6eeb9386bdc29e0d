"""A worker process: it builds one object, and calls that object's methods on request.

Environments, the members of a population, seeds and ranks all run in these. A worker starts as `python -m`, so it
never imports the user's script again. Requests and replies are pickles on one connection. A second connection carries
the request to stop, which a busy worker must hear too. `workers_main.py` is the other side.
"""

import os
import pickle
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from multiprocessing import Pipe
from typing import IO, Any, NamedTuple

import cloudpickle
import psutil

from zoo.base import phases, processes
from zoo.base.connections import LOOK_SECONDS, has_message, hide_from_forks, inheriting
from zoo.errors import ZooError, tell

CLOSING_SECONDS = 30.0
"""For each thing that a worker has to close, and for its exit."""


class Patience(NamedTuple):
    """Seconds from the request to stop, for a worker that is in the middle of a call."""

    before_interrupting: float = 0.0
    before_killing: float = 30.0


TO_SAVE_A_RUN = Patience()


class Worker:
    """Ends when it is closed or when this process ends, and takes the processes that it started with it."""

    def __init__(
        self,
        name: str,
        build: Callable[[], Any],
        variables: Mapping[str, object],
        patience: Patience = TO_SAVE_A_RUN,
        log: IO[Any] | None = None,
        phase: phases.Phase | None = None,
    ) -> None:
        """Does not wait: `answer` does. `name` begins the messages about it, and `variables` join its environment.

        This process is in `phase` while it waits for the worker.
        """
        self.name = name
        self._waiting: AbstractContextManager[None] = phase or nullcontext()
        self.unanswered = 0
        self._patience = patience
        self._answered = 0
        self._deadline: float | None = None
        self._descendants: set[psutil.Process] = set()
        first_request = cloudpickle.dumps(build)

        self._connection, their_connection = Pipe()
        self._control, their_control = Pipe()
        hide_from_forks(self._connection, self._control)
        with their_connection, their_control:
            handles = [their_connection.fileno(), their_control.fileno()]
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "zoo.base.workers_main", *map(str, [os.getpid(), *handles])],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | {key: str(value) for key, value in variables.items()},
                **inheriting(handles),
                **processes.OWN_GROUP,
            )
        self._send(pickle.dumps((sys.path, patience, first_request)))

    def ask(self, method: str, *arguments: Any) -> None:
        """Start a call of the object's method. If the worker has died, `answer` says so."""
        self._send(cloudpickle.dumps((method, arguments)))

    def _send(self, request: bytes) -> None:
        self.unanswered += 1
        with self._waiting, suppress(OSError):
            self._transfer(self._connection.send_bytes, request)

    def _transfer(self, move: Callable[..., Any], *arguments: bytes) -> Any:
        try:
            return move(*arguments)
        except KeyboardInterrupt:
            self.stop()  # Whatever followed half a message would be misread.
            raise

    def answer(self) -> Any:
        """The result of the latest call. Earlier ones are dropped."""
        while self.unanswered:
            reply = self._receive()
            self.unanswered -= 1
            self._answered += 1
            if self._answered.bit_count() == 1:  # Ever more rarely, since most simulators start early.
                self._descendants.update(processes.descendants(self.process.pid))
        result, error = pickle.loads(reply)
        if error:
            raise error
        return result

    def _receive(self) -> bytes:
        with self._waiting, suppress(EOFError, OSError):
            # A simulator may hold the connection open after the worker's death.
            while not (is_ready := has_message(self._connection)) and self.process.poll() is None:
                pass
            if is_ready:
                return self._transfer(self._connection.recv_bytes)
        self.close()
        raise ZooError(f"{self.name} died with {processes.how_it_ended(self.process.returncode)}.")

    def stop(self) -> None:
        """Ask it to end, without waiting."""
        if self._deadline or self._control.closed:
            return
        self._deadline = time.monotonic() + (self._patience.before_killing if self.unanswered else CLOSING_SECONDS)
        self._connection.close()
        with suppress(OSError, psutil.Error):
            self._control.send(None)
            psutil.Process(self.process.pid).resume()  # It may have been suspended.

    def has_ended(self) -> bool:
        """Does not wait. A worker that was asked to stop, and has run out of time, is killed."""
        if self._control.closed:
            return True
        if self.process.poll() is not None:
            self.kill()
        elif self._deadline and not self._has_progressed() and time.monotonic() > self._deadline:
            self.kill()
            tell(f"{self.name} did not stop in time and was killed, so its environments may not have closed.")
        return self._control.closed

    def _has_progressed(self) -> bool:
        """The worker says when it begins to close another thing."""
        with suppress(EOFError, OSError):
            if self._control.poll():
                self._control.recv()
                self._deadline = time.monotonic() + CLOSING_SECONDS
                return True
        return False

    @phases.CLOSING
    def _await_progress(self) -> None:
        deadline = self._deadline
        while not self.has_ended() and self._deadline == deadline:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(LOOK_SECONDS / 10)

    def close(self) -> None:
        try:
            self.stop()
            while not self.has_ended():
                self._await_progress()
        finally:
            self.kill()

    def kill(self) -> None:
        """Kill whatever is left of it and of the processes that it started."""
        if self._control.closed:  # Also in a fork of this process, whose worker it is not.
            return
        if self.process.poll() is None:
            self._descendants.update(processes.descendants(self.process.pid))
        processes.kill_group(self.process)
        processes.kill_all(self._descendants)
        self._connection.close()
        self._control.close()


def close_all(workers: Iterable[Worker]) -> None:
    """They close side by side. An interruption, such as a second Ctrl-C, kills them all."""
    workers = list(workers)
    with ExitStack() as stack:
        for worker in workers:
            stack.callback(worker.kill)
            worker.stop()
        for worker in workers:
            worker.close()
