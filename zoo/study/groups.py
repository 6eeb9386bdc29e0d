"""Runs that differ only in their seed belong together."""

import json
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from zoo.errors import UsageError, printable
from zoo.models.folder import ModelFolder
from zoo.settings import typed
from zoo.training.run_folder import METRICS, MODEL

NAMED_DIFFERENCES = 3


class Group(NamedTuple):
    name: str
    env: str
    runs: list[Path]


def _runs_in(path: Path) -> list[Path]:
    patterns = (METRICS, f"*/{METRICS}", f"*/*/{METRICS}")
    if not (found := sorted(metrics for pattern in patterns for metrics in path.glob(pattern))):
        raise UsageError(f"There is no run in {path}. Give folders that `zoo train` made.")
    return [metrics.parent for metrics in found]


def _recipe(run: Path) -> dict[str, Any]:
    model = ModelFolder(run / MODEL)
    config, results = model.config, model.results
    return {
        **config["settings"],
        **config["env_args"],
        **{key: config[key] for key in ("agent", "env", "wrappers")},
        **{key: results.get(key) for key in ("backend", "origin", "stop_at", "processes")},
        "steps": results.get("total_steps"),
    }


def group_runs(paths: Sequence[Path | str]) -> list[Group]:
    """Each path is a run or holds runs, as `--seeds` leaves them."""
    by_recipe: dict[str, list[Path]] = defaultdict(list)
    for run in {run.resolve(): run for path in paths for run in _runs_in(Path(path))}.values():
        by_recipe[json.dumps(_recipe(run), sort_keys=True)].append(run)
    recipes = [json.loads(key) for key in by_recipe]
    groups = []
    for recipe, runs in zip(recipes, by_recipe.values(), strict=True):
        rivals = [other for other in recipes if (other["agent"], other["env"]) == (recipe["agent"], recipe["env"])]
        differences = [key for key in recipe if any(other.get(key) != recipe[key] for other in rivals)]
        detail = " ".join(f"{key}={typed(recipe[key])}" for key in differences)
        if len(differences) > NAMED_DIFFERENCES:
            detail = f"({Path(os.path.commonpath([run.resolve() for run in runs])).name})"
        groups.append(
            Group(printable(f"{recipe['agent']} {detail}").strip(), printable(recipe["env"] or "custom"), runs)
        )
    return groups
