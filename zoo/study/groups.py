"""Groups runs that differ only in their seed, and names each group."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from zoo.base.files import read_json
from zoo.errors import UsageError, printable, tell
from zoo.models.folder import ModelFolder
from zoo.models.variant import is_variant
from zoo.settings import typed
from zoo.training.run_folder import METRICS, MODEL, STATE

MAX_NAMED_DIFFERENCES = 3
"""A group that differs from the others in more settings is named after its folder."""
BOOKKEEPING = ("workers", "accelerate", "keep_every", "log_info")
"""Settings that change nothing that is learned."""
_PATTERNS = (METRICS, f"*/{METRICS}", f"*/*/{METRICS}")

Runs = Path | str | Iterable[Path | str] | Mapping[str, Path | str | Iterable[Path | str]]
"""Run folders or folders of them, perhaps under labels."""


class Group(NamedTuple):
    name: str
    env: str
    runs: list[Path]
    """One for each seed."""
    models: list[ModelFolder]


class _Run(NamedTuple):
    path: Path
    model: ModelFolder
    label: str | None
    recipe: dict[str, Any]
    task: list[Any]


def holds_runs(path: Path) -> bool:
    return any(metrics for pattern in _PATTERNS for metrics in path.glob(pattern))


def _runs_in(path: Path) -> list[Path]:
    found = sorted(metrics for pattern in _PATTERNS for metrics in path.glob(pattern))
    if not found:
        raise UsageError(f"There is no run in {path}. Give folders that `zoo train` made.")
    return [metrics.parent for metrics in found]


def _history(run: Path) -> dict[str, Any]:
    with suppress(UsageError, LookupError, TypeError, ValueError):
        return dict(read_json(run / STATE)["state"]["history"])
    return {}


def _budget(history: Mapping[str, Any], results: Mapping[str, Any]) -> dict[str, Any]:
    """Runs of the same minutes belong together, though each takes its own number of steps."""
    with suppress(TypeError, ValueError):
        first_step, start, end = history.get("timer", ())
        if not first_step:
            return {"steps": None, "minutes": float(f"{history.get('minutes') or (end - start) / 60:.4g}")}
    return {"steps": results.get("total_steps")}


def _task(run: Path, model: ModelFolder, history: Mapping[str, Any]) -> list[Any]:
    """What tells tasks, and versions of a variant, apart. Where that is unknown and may matter, a run stands alone."""
    config = model.config
    spaces = [config["spaces"][key] for key in ("observation", "action")]
    known = [spaces, history.get("start"), history.get("dataset")]
    if is_variant(model.agent):
        known.append(history.get("agent_code") or str(run))
    identity = history.get("task") or [str(run)] * bool(config["withheld_env_args"])
    return [*known, identity[:3]]


def _recipe(model: ModelFolder, history: Mapping[str, Any]) -> dict[str, Any]:
    """Everything that a model records of what its run learned from, except its seed."""
    config, results = model.config, model.results
    return {
        **{key: value for key, value in config["settings"].items() if key not in BOOKKEEPING},
        **history.get("asked_settings", {}),
        **config["env_args"],
        **{key: config[key] for key in ("agent", "env", "wrappers", "custom_parts")},
        **{key: results.get(key) for key in ("backend", "origin", "stop_at", "processes")},
        "validation": json.dumps(config["validation"]) if "validation" in config else None,
        **_budget(history, results),
    }


def _as_list(paths: Any) -> list[Path]:
    listed = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not all(isinstance(path, str | os.PathLike) for path in listed):
        raise UsageError("Give the folders of runs. An agent has one if you pass `out` to train.")
    return [Path(path).expanduser() for path in listed]


def _labelled_paths(paths: Runs, labels: Sequence[str]) -> list[tuple[Path, str | None]]:
    if isinstance(paths, Mapping):
        return [(path, str(label)) for label, some in paths.items() for path in _as_list(some)]
    listed = _as_list(paths)
    return list(zip(listed, labels if len(labels) == len(listed) else [None] * len(listed), strict=True))


def _read_runs(labelled: list[tuple[Path, str | None]]) -> list[_Run]:
    if not labelled:
        raise UsageError("Give at least one run.")
    unique = {run.resolve(): (run, label) for path, label in labelled for run in _runs_in(path)}
    runs = []
    for path, label in unique.values():
        model = ModelFolder(path / MODEL)
        history = _history(path)
        runs.append(_Run(path, model, label, _recipe(model, history), _task(path, model, history)))
    return runs


def _one_for_each_seed(runs: list[_Run]) -> list[_Run]:
    """A seed that was run twice says nothing new about how seeds differ. A finished run is preferred."""
    by_seed: dict[int, _Run] = {}
    for run in runs:
        seed = run.model.config["seed"]
        if seed not in by_seed or ("mean_reward" in run.model.results) > ("mean_reward" in by_seed[seed].model.results):
            by_seed[seed] = run
    if repeats := [run.path for run in runs if by_seed[run.model.config["seed"]] is not run]:
        others = f" and {len(repeats) - 1} more" if len(repeats) > 1 else ""
        tell(printable(f"A seed counts once in its recipe, so this repeat is left out: {repeats[0]}{others}."))
    return list(by_seed.values())


def _family(run: _Run) -> tuple[Any, ...]:
    """Recipes in one family have to be told apart by their settings."""
    return run.label or run.recipe["agent"], run.recipe["env"]


def _differences(recipes: list[dict[str, Any]]) -> list[str]:
    keys = dict.fromkeys(key for recipe in recipes for key in recipe)
    return [key for key in keys if any(recipe.get(key) != recipes[0].get(key) for recipe in recipes)]


def _name(runs: list[_Run], differences: list[str], has_twin: bool) -> str:
    """The label or agent, and whatever sets this recipe apart from others in its family.

    A twin has the same recipe on another task, such as another data file, or with another version of the agent.
    """
    first = runs[0]
    stem = first.label or first.recipe["agent"]
    if len(differences) > MAX_NAMED_DIFFERENCES or has_twin:
        folder = Path(os.path.commonpath([run.path.resolve() for run in runs]))
        return f"{stem} ({folder.name})"
    shown = [key for key in sorted(differences) if first.recipe.get(key) not in (None, [])]
    return " ".join([stem, *(f"{key}={typed(first.recipe[key])}" for key in shown)])


def _numbered_where_alike(groups: list[Group]) -> list[Group]:
    seen: Counter[tuple[str, str]] = Counter()
    named = []
    for group in groups:
        seen[group.name, group.env] += 1
        count = seen[group.name, group.env]
        named.append(group._replace(name=f"{group.name} #{count}") if count > 1 else group)
    return named


def group_runs(paths: Runs, labels: Sequence[str] | None = None) -> list[Group]:
    """Each path is a run or holds runs, as `--seeds` leaves them. There is a label for each path, or for each group."""
    labels = [labels] if isinstance(labels, str) else list(labels or ())
    labelled = _labelled_paths(paths, labels)
    by_recipe: dict[str, list[_Run]] = defaultdict(list)
    for run in _read_runs(labelled):
        by_recipe[json.dumps([run.label, run.recipe, run.task], sort_keys=True)].append(run)

    families = defaultdict(list)
    for first, *_ in by_recipe.values():
        families[_family(first)].append(first.recipe)
    differences = {family: _differences(recipes) for family, recipes in families.items()}
    groups = []
    for runs in map(_one_for_each_seed, by_recipe.values()):
        family = _family(runs[0])
        has_twin = families[family].count(runs[0].recipe) > 1
        name = printable(_name(runs, differences[family], has_twin)).strip()
        env = printable(runs[0].recipe["env"] or "custom")
        groups.append(Group(name, env, [run.path for run in runs], [run.model for run in runs]))

    if labels and len(labels) != len(labelled):
        if len(labels) != len(groups):
            raise UsageError(
                f"There are {len(labels)} labels. Give one for each of the {len(labelled)} folders, or for each of "
                f"the {len(groups)} recipes in them: {', '.join(group.name for group in groups[:10])}."
            )
        groups = [group._replace(name=printable(label)) for group, label in zip(groups, labels, strict=True)]
    return _numbered_where_alike(groups)
