"""The models that a page offers. A request names one by an id from here, and never by its path."""

import hashlib
import pickle
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from zoo.errors import UsageError, printable
from zoo.locate import Located, pretrained_models
from zoo.models.folder import ModelFolder, is_number
from zoo.models.origin import LOCAL_MODEL
from zoo.training.run_folder import METRICS, MODEL, read_metrics, read_state, run_folders

PREVIEW = "preview.jpg"
"""A picture in a pretrained model's folder."""
CURVE_POINTS = 120
TRAINING_SECONDS = 120
"""An unfinished run whose metrics are older than this has stopped."""


class Entry(NamedTuple):
    facts: dict[str, Any]
    load: Callable[[], Any]
    """It runs in a worker."""


def _load(found: Located, own: Mapping[str, Any]) -> Any:
    from zoo.api.loading import load  # The server itself needs no torch.

    return load(found, **{"device": "cpu", "keep_wrappers": True, **own})


@cache
def _previews() -> dict[str, Path]:
    return {str(model.env): model.path / PREVIEW for model in pretrained_models() if (model.path / PREVIEW).exists()}


def preview_of(entry: Entry) -> Path | None:
    return _previews().get(entry.facts["env"])


def _thinned(curve: list[list[float]]) -> list[list[float]]:
    return curve[:: 1 + len(curve) // CURVE_POINTS]


def _facts(source: str, agent: str, env: str | None, results: Mapping[str, Any], variant: str = "") -> dict[str, Any]:
    return {
        "id": hashlib.sha256(source.encode(errors="replace")).hexdigest()[:12],
        "agent": printable(agent),
        "env": env and printable(env),
        "variant": variant,
        "has_preview": env in _previews(),
        "curve": _thinned([[point[0], point[-1]] for point in results.get("curve", ())]),
        **{key: results.get(key) for key in ("mean_reward", "std_reward", "steps", "seconds")},
    }


def named(found: Located, own: Mapping[str, Any]) -> Entry:
    if isinstance(folder := found.folder, ModelFolder):
        results = {} if own.get("env") or own.get("env_args") else folder.results
        facts = _facts(str(folder.path), folder.agent, own.get("env") or folder.env, results, folder.variant)
    else:
        facts = _facts(found.source, found.reference or found.origin, own.get("env"), {})
    return Entry(facts, partial(_load, found, own))


def _rebuilt(kind: Any, setup: Any, weights: Any, recipe: bytes) -> Any:
    from zoo.envs.task import Task

    task = Task.from_recipe(pickle.loads(recipe))
    agent = kind(replace(setup, task=lambda: task))
    agent.policy.load_state_dict(weights)
    return agent


def in_memory(agent: Any) -> Entry:
    """An agent or a rule as it stands now."""
    from zoo.envs.pickling import pickled

    recipe = pickled(agent.task) if agent.task.source.can_copy else None
    if recipe is None:
        raise UsageError("The page makes its own copy of the environment. Give the agent an id, a class or a function.")
    learned = {name: getattr(agent, name) for name in ("spaces", "reward_unit", "samples", "score_seed")}
    setup = replace(agent.setup, task=None, env_spec=None, validation=None, device="cpu", **learned)
    weights = {name: tensor.cpu() for name, tensor in agent.weights().items()}
    facts = _facts(str(id(agent)), agent.name, agent.task.id, agent.results)
    return Entry(facts, partial(_rebuilt, type(agent), setup, weights, recipe))


@lru_cache(1024)
def _run_facts(run: Path, changed: tuple[float, ...]) -> dict[str, Any]:
    model = ModelFolder(run / MODEL)
    rows = [[row["step"], row.get("episode_return")] for row in read_metrics(run)]
    progress = {"curve": [row for row in rows if is_number(row[1])], "steps": rows[-1][0] if rows else 0}
    facts = _facts(str(run), model.agent, model.env, model.results | progress, model.variant)
    return facts | {"run": printable(str(run)), "is_finished": read_state(run)["state"]["history"]["finished"]}


def _runs(own: Mapping[str, Any]) -> Iterator[Entry]:
    for run in run_folders():
        with suppress(UsageError, OSError, KeyError, TypeError):  # It is damaged, or is being written.
            changed = tuple(path.stat().st_mtime for path in (run / METRICS, run / MODEL) if path.exists())
            facts = _run_facts(run, changed)
            is_training = not facts["is_finished"] and time.time() - max(changed) < TRAINING_SECONDS
            yield Entry(facts | {"is_training": is_training}, partial(_load_run, run, own))


def _load_run(run: Path, own: Mapping[str, Any]) -> Any:
    """Its best weights at this moment."""
    return _load(Located(ModelFolder(run / MODEL), str(run), LOCAL_MODEL), own)


def gallery(own: Mapping[str, Any]) -> Callable[[], list[Entry]]:
    """The user's runs as they are at each call, and then the pretrained models, with each task's best first."""
    shipped = [named(Located(model, "", ""), {}) for model in pretrained_models()]
    shipped.sort(key=lambda entry: (entry.facts["env"].lower(), -entry.facts["mean_reward"]))
    best = {entry.facts["env"]: entry for entry in reversed(shipped)}
    shipped.sort(key=lambda entry: entry is not best[entry.facts["env"]])
    return lambda: [*_runs(own), *shipped]
