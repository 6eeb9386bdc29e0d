"""Another library's models and settings files, as the installed importers read them. Imports no torch."""

from pathlib import Path
from typing import Any

from zoo.base.parsing import read_settings_file
from zoo.registry import Foreign, importers
from zoo.settings import Settings

PUBLIC = "policy-zoo-public"
"""A file in a repository's folder of the Hub's cache, there if the repository was public when last pulled."""


def find_foreign(path: Path) -> Foreign | None:
    """The model of another library that a file is, or that a folder holds."""
    return next(filter(None, (importer.find(path) for importer in importers())), None)


def read_config(path: Path | str, settings: type[Settings], env: Any) -> dict[str, Any]:
    """The settings in a file of ours, or of another library's."""
    path = Path(path).expanduser()
    for importer in importers():
        if (translated := importer.read_settings(path, settings, env)) is not None:
            return translated
    return read_settings_file(path)
