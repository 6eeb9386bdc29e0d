"""Turns Ctrl-C and SIGTERM into a request to stop, which training obeys at a safe moment."""

import signal
import threading
from types import FrameType
from typing import Any, Self

from zoo.errors import Interrupted


class Signals:
    """Inside its `with` block, a signal is only recorded. `check` raises for it."""

    def __init__(self) -> None:
        self.caught = 0
        """The number of the latest signal, or 0."""
        self._previous: dict[signal.Signals, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._previous[number] = signal.signal(number, self._record)
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler or signal.SIG_DFL)

    def _record(self, number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT and self.caught == signal.SIGINT:
            raise KeyboardInterrupt  # A second Ctrl-C does not wait, in case the environment hangs.
        self.caught = number

    def check(self) -> None:
        if self.caught:
            raise Interrupted(self.caught)
