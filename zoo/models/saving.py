"""Writing a model folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from zoo.base.files import CHECKSUM, json_bytes, write_json, write_pair
from zoo.errors import UsageError
from zoo.models.folder import (
    CARD,
    CONFIG,
    CURVE,
    REPLAY,
    RESULTS,
    WEIGHTS,
    config_to_replace,
    is_generated_card,
    without_score,
)
from zoo.models.tensors import tensor_writer
from zoo.policy import Tensors
from zoo.spaces.spaces import Spaces

ROOM_FOR_HISTORY = 1 << 19
"""A run's state.json holds all of config.json, and its history besides."""


def require_loadable(config: dict[str, Any], folder: Path) -> None:
    """Refuse a description that loading would, before anything is written or any time is spent on training."""
    json_bytes(folder / CONFIG, config, spare=ROOM_FOR_HISTORY)
    try:
        Spaces.from_json(config["spaces"])
    except UsageError as error:
        raise UsageError(f"A model with these spaces could not be loaded again ({error.__cause__}).") from error


def save_model(folder: Path, config: dict[str, Any], weights: Tensors, results: Mapping[str, Any]) -> Path:
    """A score among the `results` is written only if it was taken with these very weights."""
    require_loadable(config, folder)
    previous = config_to_replace(folder, (CONFIG, WEIGHTS, RESULTS))
    digest = write_pair(folder / CONFIG, config, folder / WEIGHTS, tensor_writer(weights))
    kept = dict(results) if results.get(CHECKSUM) == digest else without_score(results)
    write_json(folder / RESULTS, kept | {"agent": config["agent"], "env": config["env"], CHECKSUM: digest})
    if previous and previous.get(CHECKSUM) != digest and is_generated_card(folder / CARD):
        for name in (CARD, CURVE, REPLAY):  # They show the model that was here before.
            (folder / name).unlink(missing_ok=True)
    return folder
