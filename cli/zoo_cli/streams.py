"""Output whose reader may go away: a closed terminal, or a pipe into `head`."""

import errno
import os
import sys
from collections.abc import Callable
from typing import Any, TextIO

from zoo.base.processes import CLOSED_PIPE
from zoo.training.signals import Signals

_READER_GONE = (errno.EPIPE, errno.EIO, errno.EINVAL)
"""What a pipe, a terminal and Windows say."""


class Output:
    """A text stream that asks training to save and stop when its reader has gone, instead of failing in mid-step."""

    was_closed = False
    """Whether that has happened to any of them."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._attempt(self._stream.write, text)
        return len(text)

    def flush(self) -> None:
        self._attempt(self._stream.flush)

    def _attempt(self, action: Callable[..., object], *arguments: str) -> None:
        try:
            action(*arguments)
        except OSError as error:
            with open(os.devnull, "wb") as nowhere:  # Or reporting the failure would fail again.
                os.dup2(nowhere.fileno(), self._stream.fileno())
            if error.errno not in _READER_GONE:
                raise
            Output.was_closed = True
            Signals.stop_all(CLOSED_PIPE)


def guard_standard_streams() -> None:
    """They also replace the characters that the console's encoding lacks."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        stream.reconfigure(errors="replace")
        setattr(sys, name, Output(stream))
