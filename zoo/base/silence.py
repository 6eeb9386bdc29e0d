"""A warning, from another thread, that an environment does not answer."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from zoo.base import phases
from zoo.base.stacks import where_it_waits
from zoo.base.text import duration

SILENCE_SECONDS = 30.0
LOOKS = 30
"""How often the thread is looked at in that time."""
LAST_LOOK_SECONDS = 2.0
_watched: set[int] = set()


def _report_silences(wait: phases.Stopwatch, done: threading.Event) -> None:
    patience = SILENCE_SECONDS
    while not done.wait(SILENCE_SECONDS / LOOKS):
        _, seconds = wait.read()
        if seconds > patience:
            message = f"The environment has not answered for {duration(seconds)}. {where_it_waits(wait.thread)}"
            logging.getLogger("zoo").warning(message)
            patience *= 4  # A simulator that is merely slow should not fill the log.


@contextmanager
def reporting_silence() -> Iterator[None]:
    """During the block, say where this thread waits if an environment keeps it for long."""
    wait = phases.Stopwatch([phases.ENVIRONMENT, phases.CLOSING])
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
