"""Groups runs that differ only in their seed, and names each group."""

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

MAX_NAMED_DIFFERENCES = 3
"""A group that differs from the others in more settings is named after its folder."""


class Group(NamedTuple):
    name: str
    env: str
    runs: list[Path]


def _runs_in(path: Path) -> list[Path]:
    patterns = (METRICS, f"*/{METRICS}", f"*/*/{METRICS}")
    found = sorted(metrics for pattern in patterns for metrics in path.glob(pattern))
    if not found:
        raise UsageError(f"There is no run in {path}. Give folders that `zoo train` made.")
    return [metrics.parent for metrics in found]


def _recipe(run: Path) -> dict[str, Any]:
    """Everything that decides what a run learns, except its seed."""
    model = ModelFolder(run / MODEL)
    config, results = model.config, model.results
    return {
        **config["settings"],
        **config["env_args"],
        **{key: config[key] for key in ("agent", "env", "wrappers")},
        **{key: results.get(key) for key in ("backend", "origin", "stop_at", "processes")},
        "steps": results.get("total_steps"),
    }


def _name(recipe: dict[str, Any], all_recipes: list[dict[str, Any]], runs: list[Path]) -> str:
    """The agent, and whatever sets this recipe apart from others for the same agent and environment."""
    agent = recipe["agent"]
    similar = [other for other in all_recipes if other["agent"] == agent and other["env"] == recipe["env"]]
    differences = [key for key in recipe if any(other.get(key) != recipe[key] for other in similar)]
    if len(differences) > MAX_NAMED_DIFFERENCES:
        folder = Path(os.path.commonpath([run.resolve() for run in runs]))
        return f"{agent} ({folder.name})"
    return " ".join([agent, *(f"{key}={typed(recipe[key])}" for key in differences)])


def group_runs(paths: Sequence[Path | str]) -> list[Group]:
    """Each path is a run or holds runs, as `--seeds` leaves them."""
    unique_runs = {run.resolve(): run for path in paths for run in _runs_in(Path(path))}
    by_recipe: dict[str, list[Path]] = defaultdict(list)
    for run in unique_runs.values():
        by_recipe[json.dumps(_recipe(run), sort_keys=True)].append(run)
    recipes = [json.loads(key) for key in by_recipe]
    groups = []
    for recipe, runs in zip(recipes, by_recipe.values(), strict=True):
        name = printable(_name(recipe, recipes, runs)).strip()
        groups.append(Group(name, printable(recipe["env"] or "custom"), runs))
    return groups
