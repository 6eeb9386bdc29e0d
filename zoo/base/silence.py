"""Noticing, from another thread, that a call does not return. It costs the watched thread nothing."""

import logging
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from zoo.base import stacks
from zoo.base.text import duration
from zoo.errors import printable

SILENCE_SECONDS = 30.0
LOOKS = 30
"""How often the thread is looked at in that time."""
LAST_LOOK_SECONDS = 2.0
_watched: set[int] = set()


class Wait:
    """The call that the thread that made this is in, among calls of the functions whose names start with `names`."""

    def __init__(self, names: tuple[str, ...]) -> None:
        self.names = names
        self.thread = threading.get_ident()
        self._stack: list[stacks.Place] = []
        self._call: FrameType | None = None
        self._since = 0.0

    def look(self) -> float:
        """For how many seconds every look has found the thread in one and the same call."""
        stack = stacks.stack_of(sys._current_frames().get(self.thread))
        call = stacks.call_into(self.names, stack)
        self._stack = stack if call else []  # A frame keeps its tensors alive.
        if call is None or call is not self._call:
            self._call = call
            self._since = time.monotonic()
            return 0.0
        return time.monotonic() - self._since

    @property
    def is_in_call(self) -> bool:
        """At the last look."""
        return self._call is not None

    def forget(self) -> None:
        self._call = None

    def described(self, message: str) -> str:
        """The message, and where the last look found the thread."""
        lines = stacks.waiting_lines(self._stack, self._call) if self._call else []
        return "\n".join([f"{message} It waits in:", *map(printable, lines)])


def _report_silences(wait: Wait, done: threading.Event) -> None:
    patience = SILENCE_SECONDS
    while not done.wait(SILENCE_SECONDS / LOOKS):
        if (seconds := wait.look()) > patience:
            message = f"The environment has not answered for {duration(seconds)}."
            logging.getLogger("zoo").warning(wait.described(message))
            patience *= 4  # A simulator that is merely slow should not fill the log.


@contextmanager
def reporting_silence(names: tuple[str, ...] = stacks.ENVIRONMENT) -> Iterator[None]:
    """During the block, say where this thread waits if an environment keeps it for long."""
    wait = Wait(names)
    if wait.thread in _watched:
        yield
        return
    done = threading.Event()
    _watched.add(wait.thread)
    watcher = threading.Thread(target=_report_silences, args=(wait, done), daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        _watched.remove(wait.thread)
        watcher.join(LAST_LOOK_SECONDS)  # A thread that frees a tensor while Python shuts down aborts the process.
