"""Which model folders a command may write over without being asked."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from zoo.base.files import CHECKSUM
from zoo.errors import UsageError
from zoo.models.folder import CONFIG, RUN_STATE, WEIGHTS, checked_source, config_to_replace


def require_replaceable(folder: Path, recoverable: Collection[object], force: bool) -> None:
    """Refuse a folder whose model has other weights than those with the `recoverable` checksums."""
    if (folder / RUN_STATE).exists():
        raise UsageError(f"{folder} is a run's folder, and a model written there would hide the run's. Choose another.")
    present = config_to_replace(folder, (CONFIG, WEIGHTS))
    if present is None or force:
        return
    if (folder.resolve().parent / RUN_STATE).exists():
        what = "the model of a run"
    elif present.get(CHECKSUM) not in recoverable:
        what = "another model"
    else:
        return
    raise UsageError(
        f"{folder} holds {what}, which would be lost. Choose another folder, or replace it with --force "
        "(in Python, force=True)."
    )


def save_import(model: Any, folder: Path, force: bool) -> Path:
    """Save a converted model. It may replace its own earlier conversion, or that of another revision on the Hub."""
    from zoo.models.tensors import fingerprint

    folder = folder.expanduser()
    recoverable: list[object] = [fingerprint(model.weights())]
    present = config_to_replace(folder, ()) or {}
    repo = model.setup.source.get("repo")
    if repo and present.get("agent") == model.name and checked_source(present.get("source")).get("repo") == repo:
        recoverable.append(present.get(CHECKSUM))
    require_replaceable(folder, recoverable, force)
    return model.save(folder)
