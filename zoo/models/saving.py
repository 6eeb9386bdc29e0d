"""Writing a model folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from zoo.base.files import CHECKSUM, write_json, write_pair
from zoo.models.folder import (
    CARD,
    CONFIG,
    CURVE,
    REPLAY,
    RESULTS,
    SCORE_KEYS,
    WEIGHTS,
    config_to_replace,
    is_generated_card,
)
from zoo.models.tensors import tensor_writer
from zoo.policy import Tensors


def save_model(folder: Path, config: dict[str, Any], weights: Tensors, results: Mapping[str, Any]) -> Path:
    """A score among the `results` is written only if it was taken with these very weights."""
    previous = config_to_replace(folder, (CONFIG, WEIGHTS, RESULTS))
    digest = write_pair(folder / CONFIG, config, folder / WEIGHTS, tensor_writer(weights))
    is_scored = results.get(CHECKSUM) == digest
    kept = {key: value for key, value in results.items() if is_scored or key not in SCORE_KEYS}
    write_json(folder / RESULTS, kept | {"agent": config["agent"], "env": config["env"], CHECKSUM: digest})
    if previous and previous.get(CHECKSUM) != digest and is_generated_card(folder / CARD):
        for name in (CARD, CURVE, REPLAY):  # They show the model that was here before.
            (folder / name).unlink(missing_ok=True)
    return folder
