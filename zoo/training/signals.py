"""Turns Ctrl-C, a closing terminal and a scheduler's signals into a request to stop, obeyed at a safe moment."""

import signal
import threading
import time
from types import FrameType
from typing import Any, ClassVar, Self

from zoo.base.processes import STOP_SIGNALS
from zoo.errors import Interrupted


class Signals:
    """Inside its `with` block, a signal is only recorded. `check` raises for it."""

    _listening: ClassVar[list["Signals"]] = []
    _standing_request: ClassVar[int] = 0

    def __init__(self) -> None:
        self.caught = 0
        """The number of the first signal, or 0."""
        self.caught_at = 0.0
        self._presses = 0
        self._previous: dict[signal.Signals, Any] = {}

    @classmethod
    def stop_all(cls, number: int) -> None:
        """Stop whatever is training, or starts to later, as if that signal had come."""
        Signals._standing_request = number
        for signals in cls._listening:
            signals.record(number)

    def __enter__(self) -> Self:
        self._listening.append(self)
        self.record(self._standing_request)
        if threading.current_thread() is threading.main_thread():
            for number in STOP_SIGNALS:
                # The rarer ones may have an owner: nohup ignores SIGHUP, and launchers requeue a job on SIGUSR1.
                if number in (signal.SIGINT, signal.SIGTERM) or signal.getsignal(number) == signal.SIG_DFL:
                    self._previous[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *exception: object) -> None:
        self._listening.remove(self)
        for number, handler in self._previous.items():
            signal.signal(number, handler or signal.SIG_DFL)

    def record(self, number: int) -> None:
        if not self.caught:
            self.caught_at = time.monotonic()
            self.caught = number

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self.record(number)
        self._presses += number == signal.SIGINT
        if number == signal.SIGINT and self._presses > 1:
            self._stop_at_once()

    def _stop_at_once(self) -> None:
        """A second Ctrl-C does not wait."""
        raise KeyboardInterrupt

    def check(self) -> None:
        if self.caught:
            raise Interrupted(self.caught)


class ImmediateSignals(Signals):
    """For a wait with nothing to save: a signal raises at once, so that the way out closes what is open."""

    def _handle(self, number: int, frame: FrameType | None) -> None:
        raise Interrupted(number)
