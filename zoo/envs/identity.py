"""What tells one task from another in a study, or from itself after an edit."""

import os
from collections.abc import Collection
from typing import NamedTuple

from zoo.base.digest import Contents, read_contents
from zoo.envs.task import Task


class Identity(NamedTuple):
    """Hashes. They cover private arguments too, so a run keeps them and a model folder does not."""

    code: str = ""
    """Its id, registration and wrappers, with their code and the variables that it reads."""
    arguments: str = ""
    files: str = ""
    """The contents of the files that any of those names."""
    source: str = ""
    """The text of the user's modules that hold that code."""

    def was_edited_since(self, earlier: "Identity") -> bool:
        """A comment changes only the source. A variable that holds the time of import changes only the code."""
        return self.code != earlier.code and self.source != earlier.source


def identity_of(task: Task, unplayed: Contents, shared_variables: Collection[str]) -> Identity:
    """For a task that has been played. What that changed, such as a counter or a log, is no part of it."""
    contents = task.contents()
    files = dict(contents.files.items() & unplayed.files.items())
    arguments = {  # A file counts by what it holds, wherever it lies.
        key: files.get(os.fspath(value), value) if isinstance(value, str | os.PathLike) else value
        for key, value in task.args.items()
        if f".argument {key}" not in shared_variables
    }
    return Identity(
        code=contents.digest(ignoring={*shared_variables, *(f".argument {key}" for key in task.args)}),
        arguments=read_contents(arguments).digest(),
        files=read_contents({"files": sorted(files.values())}).digest(),
        source=read_contents({"sources": contents.sources}).digest(),
    )
