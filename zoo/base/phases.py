"""What a thread is doing. Code names it with `with phases.LEARNING:`, or with a phase as its decorator.

The watchdog asks whether a run waits, and for how long. An error keeps the phases that it arose in, for its message.
"""

import threading
import time
from collections.abc import Collection
from contextlib import ContextDecorator
from typing import Any, NamedTuple

from zoo.errors import ZooError, causes, quoted


class Entry(NamedTuple):
    phase: "Phase"
    since: float


class _Entered(threading.local):
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        """Outermost first."""


_entered = _Entered()


class Phase(ContextDecorator):
    def __init__(self, name: str) -> None:
        self.name = name

    def __enter__(self) -> None:
        _entered.entries.append(Entry(self, time.monotonic()))

    def __exit__(self, kind: object, error: BaseException | None, traceback: Any) -> None:
        _entered.entries.pop()
        if error is not None:
            vars(error).setdefault("zoo_phases", set()).add(self.name)

    def led_to(self, error: BaseException) -> bool:
        """Whether the error, or one that caused it, arose in this phase."""
        return any(self.name in vars(cause).get("zoo_phases", ()) for cause in causes(error))


class _EnvironmentPhase(Phase):
    """An environment that calls `sys.exit()` has failed, whatever status it asked for."""

    def __exit__(self, kind: object, error: BaseException | None, traceback: Any) -> None:
        super().__exit__(kind, error, traceback)
        if isinstance(error, SystemExit):
            argument = "" if error.code is None else quoted(error.code)
            raise ZooError(f"The environment called sys.exit({argument}).") from error


ENVIRONMENT = _EnvironmentPhase("environment")
"""Importing, making, stepping or drawing one, or waiting for a worker that does."""
CLOSING = Phase("closing")
"""Of one copy of an environment, or of one thing in a worker."""
CALLBACK = Phase("callback")
OTHER_RANKS = Phase("other ranks")
BUILDING = Phase("building")
PREPARING = Phase("preparing")
COLLECTING = Phase("collecting")
LEARNING = Phase("learning")
EVALUATING = Phase("evaluating")
SAVING = Phase("saving")


class Stopwatch:
    """Times some phases of the thread that made it, from now on. Any thread may read it."""

    def __init__(self, phases: Collection[Phase]) -> None:
        self.thread = threading.get_ident()
        self._phases = phases
        self._entries = _entered.entries
        self._depth = len(self._entries)

    def read(self) -> tuple[Phase | None, float]:
        """The outermost of those phases that the thread is in, and the seconds since it entered that."""
        for phase, since in self._entries[self._depth :]:
            if phase in self._phases:
                return phase, time.monotonic() - since
        return None, 0.0
