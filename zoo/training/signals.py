"""Turns Ctrl-C and SIGTERM into a request that training can honour at a safe moment."""

import signal
import threading
from types import FrameType
from typing import Any, Self

from zoo.errors import Interrupted


class Signals:
    def __init__(self) -> None:
        self.caught = 0
        self._previous: dict[signal.Signals, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._previous = {number: signal.signal(number, self._note) for number in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler or signal.SIG_DFL)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if self.caught == number == signal.SIGINT:
            raise KeyboardInterrupt  # A second Ctrl-C does not wait, in case the environment hangs.
        self.caught = number

    def check(self) -> None:
        if self.caught:
            raise Interrupted(self.caught)
