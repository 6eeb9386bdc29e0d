"""Importing what the user names: a module, or a Python file."""

import sys
from importlib import import_module, invalidate_caches
from pathlib import Path

from zoo.base import phases
from zoo.errors import UsageError, first_line, quoted

_FILES: dict[str, str] = {}
"""For each module that was given as a file, the path as it was typed."""


@phases.ENVIRONMENT
def import_named(name: str) -> str:
    """Import `package.module` or `folder/file.py`, and give the module's name."""
    module = _make_importable(name) if name.endswith(".py") else name
    try:
        imported = import_module(module)
    except Exception as error:
        hint = " Name it as package.module instead." if "relative import" in str(error) else ""
        raise UsageError(f"Cannot import {quoted(name)} ({first_line(error)}).{hint}") from error
    if name.endswith(".py"):
        if Path(imported.__file__ or "").resolve() != Path(name).expanduser().resolve():
            raise UsageError(f"Another module is already called {module}. Rename {name}.")
        _FILES[module] = name
    return module


def _make_importable(name: str) -> str:
    path = Path(name).expanduser()
    if not path.is_file():
        raise UsageError(f"There is no file {quoted(name)}.")
    if "." in path.stem:
        raise UsageError(f"Python cannot import a file with a dot in its name. Rename {name}.")
    if (folder := str(path.parent.resolve())) not in sys.path:
        sys.path.append(folder)  # Last, so that it shadows nothing. The file's neighbours can be imported too.
    invalidate_caches()
    return path.stem


def as_typed(module: str) -> str:
    """What to give `--import` on this machine to get a module."""
    return _FILES.get(module, module)
