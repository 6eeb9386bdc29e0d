"""Telling apart what `compare` and `plot` are given. Runs alone need no torch."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from zoo.base.parsing import names_a_rule
from zoo.models.folder import CONFIG
from zoo.study.groups import holds_runs


def labelled_entries(entries: Any, labels: Sequence[str] | None) -> list[tuple[Any, str | None]]:
    if isinstance(entries, Mapping):
        return [(entry, str(label)) for label, entry in entries.items()]
    is_one = isinstance(entries, str | os.PathLike) or not hasattr(entries, "__iter__")
    listed = [entries] if is_one else list(entries)
    names = [labels] if isinstance(labels, str) else list(labels or ())
    return list(zip(listed, names if len(names) == len(listed) else [None] * len(listed), strict=True))


def is_rule_entry(entry: Any) -> bool:
    if isinstance(entry, str | os.PathLike):
        return names_a_rule(entry) and not os.path.exists(entry)
    return callable(entry)


def is_runs(entry: Any) -> bool:
    """Whether it names runs, which have stored scores. A missing folder counts, so that the error is about runs."""
    if isinstance(entry, list | tuple):
        return True
    if not isinstance(entry, str | os.PathLike) or is_rule_entry(entry):
        return False
    path = Path(entry).expanduser()
    return holds_runs(path) or not (path / CONFIG).exists()
