"""The data files that an environment opens, as Python's audit hook reports them."""

import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from zoo.base.digest import installed_folders

_WRITING = os.O_WRONLY | os.O_CREAT | os.O_APPEND
_CODE = (".py", ".pyc")
_SYSTEM_FOLDERS = ("/dev/", "/proc/", "/sys/", "/etc/", "/usr/share/")


@dataclass(eq=False)
class OpenedFiles:
    """Absolute paths."""

    read: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Note what is opened in the block."""
        _install_hook()
        _watchers[self] = self.read
        try:
            yield
        finally:
            _watchers.pop(self, None)


_watchers: dict[OpenedFiles, set[str]] = {}
"""With the set that each one's reads go to."""


def ignore_further_reads() -> None:
    """For the rest of the blocks that are being watched."""
    _watchers.update({watcher: set() for watcher in _watchers})


@cache
def _install_hook() -> None:
    """It can never be removed, so a program that has no environment of its own does not get it."""
    sys.addaudithook(_on_event)


def _is_importing() -> bool:
    """What a module reads as it is imported, such as a cache of fonts, would count only on the first import."""
    return any(frame.f_code.co_name == "_find_and_load" for frame, _ in traceback.walk_stack(sys._getframe()))


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if not _watchers or event != "open" or _is_importing():
        return
    name, _, flags = arguments
    with suppress(TypeError, OSError):  # It may be a descriptor, and the working folder may be gone.
        path = os.path.abspath(os.fsdecode(name))
        if not path.endswith(_CODE) and not path.startswith((*_SYSTEM_FOLDERS, *installed_folders())):
            for watcher, read in list(_watchers.items()):
                (watcher.written if flags & _WRITING else read).add(path)
