"""Starts the process of an `Assistant`.

That process takes seconds to import torch. A program that has yet to import torch itself can have one stand by,
so that the two do it side by side. This module must therefore stay light.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from zoo.base import processes

WORTHWHILE_STEPS = 250_000
"""In a shorter run, starting the process would cost about as much as it saves."""

_waiting: list[subprocess.Popen[bytes]] = []


def _start() -> subprocess.Popen[bytes]:
    path = os.pathsep.join(map(str, sys.path))
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "zoo.base.assistant"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={**os.environ, **processes.ONE_THREAD, "PYTHONPATH": path},
        **processes.OWN_GROUP,
    )


def take() -> subprocess.Popen[bytes]:
    """The process that stands by, or a new one. The caller ends it."""
    return _waiting.pop() if _waiting else _start()


def dismiss() -> None:
    """End the process that stands by, if there is one."""
    if _waiting:
        with _waiting.pop() as process:
            process.kill()


@contextmanager
def standing_by() -> Iterator[None]:
    _waiting.append(_start())
    try:
        yield
    finally:
        dismiss()
