"""What tells one task from another in a study, or from itself after an edit."""

import os
import re
from collections.abc import Collection
from typing import Any, NamedTuple

from zoo.base.digest import Contents, checksums, read_contents
from zoo.envs.opened_files import OpenedFiles
from zoo.envs.task import Task

_OUTPUT_NAMES = re.compile(r"(?<![a-z])(log|out|output)(s|file|path)?(?![a-z])", re.I)

_READ_BEFORE: dict[tuple[str, str], set[str]] = {}
"""For each environment and its arguments. One that keeps its data in a cache reads it only once in a process."""


class Identity(NamedTuple):
    """Hashes. They cover private arguments too, so a run keeps them and a model folder does not."""

    code: str = ""
    """Its id, registration and wrappers, with their code and the variables that it reads."""
    arguments: str = ""
    files: str = ""
    """The contents of the files that any of those names, and of those that it was seen to read."""
    source: str = ""
    """The text of the user's modules that hold that code. Empty if one has no file, as in a notebook."""

    def was_edited_since(self, earlier: "Identity") -> bool:
        """A comment changes only the source. A variable that holds the time of import changes only the code."""
        return self.code != earlier.code and (self.source != earlier.source or not self.source)


def _path(value: Any) -> str | None:
    return os.path.abspath(os.path.expanduser(value)) if isinstance(value, str | os.PathLike) else None


def _files_read(task: Task, probed: OpenedFiles) -> set[str]:
    """A file that only the first copy wrote, such as a download, is data if the next one read it."""
    key = task.source.code_name, read_contents(task.args).digest()
    read = task.source.opened.read | probed.read
    if not read <= _READ_BEFORE.setdefault(key, read):
        _READ_BEFORE[key] = read
    return _READ_BEFORE[key] - probed.written


def identity_of(task: Task, unplayed: Contents, shared_variables: Collection[str], probed: OpenedFiles) -> Identity:
    """For a task that has been played. What that changed, such as a counter or a log, is no part of it."""
    contents = task.contents()
    read = _files_read(task, probed)
    written = (task.source.opened.written | probed.written) - read
    # A log that is written only when an episode ends may show by its name alone.
    logs = written | {_path(value) for key, value in task.args.items() if _OUTPUT_NAMES.search(key)}
    unchanged = [text for text, _ in contents.files.items() & unplayed.files.items()]
    named = {_path(text) for text in unchanged if not _OUTPUT_NAMES.search(os.path.basename(text))}
    files = checksums(filter(None, read | (named - logs)))
    arguments = {  # A file counts by what it holds, wherever it lies.
        key: files.get(_path(value) or "", value)
        for key, value in task.args.items()
        if f".argument {key}" not in shared_variables and _path(value) not in written
    }
    return Identity(
        code=contents.digest(ignoring={*shared_variables, *(f".argument {key}" for key in task.args)}),
        arguments=read_contents(arguments).digest(),
        files=read_contents({"files": sorted(files.values())}).digest(),
        source=read_contents({"sources": contents.sources}).digest() if all(contents.sources) else "",
    )
