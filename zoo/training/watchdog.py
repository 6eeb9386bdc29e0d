"""Makes a signal stop a run whose environment, callback or fellow process does not answer.

While the training thread waits for one of those, the agent is between two changes, so it can be saved. A second
thread first breaks into the wait. If that fails, as in native code, it saves the run itself and ends the process.
"""

import logging
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from types import FrameType
from typing import Self

from zoo.base import phases
from zoo.base.machine import in_notebook
from zoo.base.processes import leave_now, signal_main_thread
from zoo.base.stacks import where_it_waits
from zoo.errors import Interrupted, first_line
from zoo.training.signals import Signals

BREAK_IN_SECONDS = 2.0
LEAVE_SECONDS = 5.0
LEAVE_CLOSING_SECONDS = 8.0
"""For environments that are closing, when all is saved. The three count from the signal."""
COPY_CLOSING_SECONDS = 5.0
"""The run stays longer while one copy after another closes within this time."""
STUCK_SECONDS = 1.0
"""A shorter call is left to end by itself."""
LOOK_SECONDS = 0.1
IDLE_SECONDS = 1.0
_WAITS = (phases.ENVIRONMENT, phases.CLOSING, phases.CALLBACK, phases.OTHER_RANKS)


def _tell(message: str) -> None:
    """From a thread of its own, because the output may be the very thing that is stuck."""
    telling = threading.Thread(target=logging.getLogger("zoo").warning, args=(message,), daemon=True)
    telling.start()
    telling.join(STUCK_SECONDS / 2)


class Watchdog(Signals):
    def __init__(self, save: Callable[[], str]) -> None:
        """`save` is called from another thread, and returns what to tell the user."""
        super().__init__()
        self._save = save
        self._wait = phases.Stopwatch(_WAITS)
        self._is_breaking_in = False
        self._rescue = threading.Lock()
        self._done = False
        self.is_closing = False
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        super().__enter__()
        if self._previous:
            # Python's handlers wait for the main thread, but this socket hears of a signal at once.
            self._heard, self._bell = map(self._cleanup.enter_context, socket.socketpair())
            self._bell.setblocking(False)
            thread = threading.Thread(target=self._watch, daemon=True)
            thread.start()
            self._cleanup.callback(thread.join)
            self._cleanup.callback(self._bell.send, b"\0")
            self._cleanup.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(self._bell.fileno()))
        return self

    def __exit__(self, *exception: object) -> None:
        self._done = True
        try:
            self._cleanup.close()
        finally:
            super().__exit__(*exception)

    def check_overdue(self) -> None:
        """`check` for processes that would rather stop together, at the end of a cycle."""
        if self.caught and time.monotonic() - self.caught_at > BREAK_IN_SECONDS:
            raise Interrupted(self.caught)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if self._rescue.locked():
            with self._rescue:  # Nothing may change while the other thread saves.
                pass
        if number == signal.SIGINT and self._is_breaking_in:
            self._is_breaking_in = False
            self._leave_wait()
        else:
            super()._handle(number, frame)

    def _stop_at_once(self) -> None:
        self._leave_wait()
        super()._stop_at_once()

    @property
    def _is_waiting(self) -> bool:
        phase, _ = self._wait.read()
        return phase is not None

    @property
    def _is_stuck(self) -> bool:
        phase, seconds = self._wait.read()
        return seconds > (COPY_CLOSING_SECONDS if phase is phases.CLOSING else STUCK_SECONDS)

    def _leave_wait(self) -> None:
        if self._is_waiting:
            raise Interrupted(self.caught)

    def _listen(self) -> None:
        self._heard.settimeout(LOOK_SECONDS if self.caught else IDLE_SECONDS)
        with suppress(TimeoutError):
            for number in self._heard.recv(64):
                # A forked simulator shares the socket, so a signal counts only if it finds us stuck.
                if number in self._previous and self._is_unhandled():
                    self.record(number)

    def _is_unhandled(self) -> bool:
        """Whether the training thread is kept from running its handler."""
        if self.caught:
            return False
        time.sleep(STUCK_SECONDS / 4)
        _, seconds = self._wait.read()
        return seconds >= STUCK_SECONDS / 4

    def _watch(self) -> None:
        broke_in_at = 0.0
        while not self._done:
            self._listen()
            now = time.monotonic()
            has_time_to_obey = now - broke_in_at < STUCK_SECONDS
            if not (self.caught and self._is_stuck) or has_time_to_obey:
                continue
            waited = now - self.caught_at
            if not broke_in_at and not self.is_closing and waited > BREAK_IN_SECONDS:
                broke_in_at = now
                place = where_it_waits(self._wait.thread)
                self._break_in()
                _tell(f"The run was asked to stop, and is stuck. {place}")
            elif waited > (LEAVE_CLOSING_SECONDS if self.is_closing else LEAVE_SECONDS) and self._save_and_leave():
                return

    def _break_in(self) -> None:
        self._is_breaking_in = True
        signal_main_thread(signal.SIGINT)

    def _save_and_leave(self) -> bool:
        """Returns only in a notebook, whose kernel holds the user's other work, or if the wait has just ended."""
        with self._rescue:
            self._break_in()
            if not self._is_waiting:
                return False
            status = 128 + self.caught
            try:
                message = self._save()
            except Exception as error:
                status = 1
                message = f"The run could not be saved ({first_line(error)}). Its last checkpoint is whole."
            if self.is_closing:
                _tell(f"An environment is cut off as it closes. {where_it_waits(self._wait.thread)}")
            _tell(message)
            if not in_notebook():
                leave_now(status)
        return True
