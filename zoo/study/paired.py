"""Policies on the same episodes, so that luck cancels out of their difference."""

import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from zoo.api import load
from zoo.api.playing import in_task, with_limits
from zoo.api.rules import stands_for_rule
from zoo.envs import trust
from zoo.envs.wrappers.costs import SUM
from zoo.errors import UsageError, printable, quoted, suggestion
from zoo.evaluation.rules import Rule
from zoo.evaluation.scores import Evaluation, evaluate
from zoo.settings import Settings
from zoo.study.entries import is_rule_entry, is_runs
from zoo.study.groups import group_runs
from zoo.study.intervals import CONFIDENCE


class Contender(NamedTuple):
    name: str
    players: list[Any]
    """One for each seed of a recipe."""

    @property
    def is_rule(self) -> bool:
        return isinstance(self.players[0], Rule)


def contenders(entries: Sequence[tuple[Any, str | None]], own: Mapping[str, Any]) -> list[Contender]:
    """`own` goes to `zoo.load`. Without its `env`, a rule plays the first model's task."""
    changes = [own.get(key) for key in ("env", "env_args", "wrappers")]
    found: dict[int, list[Contender]] = {}
    for place, (entry, label) in enumerate(entries):
        if is_runs(entry):
            groups = group_runs({label: entry} if label else entry)
            found[place] = [
                Contender(one.name, [load(run, keep_wrappers=True, **own) for run in one.runs]) for one in groups
            ]
        elif isinstance(entry, str | os.PathLike) and not is_rule_entry(entry):
            found[place] = [Contender(label or str(entry), [load(Path(entry), keep_wrappers=True, **own)])]
        elif not stands_for_rule(entry):
            found[place] = [Contender(label or in_task(entry).name, [in_task(entry, *changes)])]
    models = [player for some in found.values() for contender in some for player in contender.players]
    for place, (entry, label) in enumerate(entries):
        if place not in found:
            rule = Rule.on(entry, models[0].setup.task(), _plain_settings(models[0])) if models else load(entry, **own)
            found[place] = [Contender(label or rule.name, [rule])]
    return _named_apart([one for place in sorted(found) for one in found[place]])


def _plain_settings(model: Any) -> Settings:
    """A rule sees the task's own observations, in episodes that are cut as the model's are."""
    return Settings(**{name: getattr(model.settings, name) for name in ("episode_limit", "self_play", "one_copy")})


def _named_apart(found: list[Contender]) -> list[Contender]:
    names = [printable(one.name) for one in found]
    counted = [
        f"{name} #{names[: place + 1].count(name)}" if names.count(name) > 1 else name
        for place, name in enumerate(names)
    ]
    return [one._replace(name=name) for one, name in zip(found, counted, strict=True)]


def mean_interval(values: np.ndarray, between_seeds: float = 0.0) -> tuple[float, float] | None:
    """Student's t, widened by a variance between training seeds."""
    if len(values) < 2:
        return None
    error = math.sqrt(values.var(ddof=1) / len(values))
    margin = math.hypot(stdtrit(len(values) - 1, (1 + CONFIDENCE) / 2) * error, between_seeds)
    return float(values.mean() - margin), float(values.mean() + margin)


def _seed_margin(returns: np.ndarray) -> float:
    """Of the mean over training seeds. [seeds, episodes]"""
    interval = mean_interval(returns.mean(1))
    return (interval[1] - interval[0]) / 2 if interval else 0.0


def _info(played: Sequence[Evaluation], keys: Sequence[str]) -> dict[str, float]:
    for key in keys:
        if key not in played[0].info:
            hint = suggestion(key, played[0].info)
            raise UsageError(f"No episode ended with the number {quoted(key)} in its info.{hint}")
    return {key: float(np.mean([one.info.get(key, math.nan) for one in played])) for key in keys}


def _require_one_task(players: Sequence[Any]) -> None:
    for player in players[1:]:
        if not all(
            player.setup.environment[key] == players[0].setup.environment[key] for key in trust.ENVIRONMENT_KEYS[:2]
        ):
            raise UsageError("These models have different tasks, so no episodes are the same. Name one with --env.")


def paired_rows(
    found: Sequence[Contender], episodes: int, info: Sequence[str], limits: Mapping[str, float], has_env: bool
) -> list[dict[str, Any]]:
    """The baseline is the first rule or, without one, the first of them all."""
    players = [player for one in found for player in one.players]
    if not has_env:
        _require_one_task(players)
    summed: dict[str, float | None] = {key.removesuffix(SUM): None for key in info if key.endswith(SUM)}
    for player in players:
        summed |= player.settings.cost_limits
    seed = max(player.score_seed for player in players)
    played = [
        [evaluate(with_limits(player, {**summed, **limits}), episodes, seed=seed) for player in one.players]
        for one in found
    ]
    returns = [np.array([evaluation.returns for evaluation in some]) for some in played]
    base = next((place for place, one in enumerate(found) if one.is_rule), 0)

    rows = []
    for place, (contender, some, own) in enumerate(zip(found, played, returns, strict=True)):
        differences = own.mean(0) - returns[base].mean(0)
        margin = math.hypot(_seed_margin(own), _seed_margin(returns[base]))
        pooled = some[0]
        for more in some[1:]:
            pooled = pooled.followed_by(more)
        rows.append(
            {
                "name": contender.name,
                "env": printable(contender.players[0].task.name),
                "model": "rule" if contender.is_rule else "model",
                "episodes": episodes,
                "scores": own.mean(1).tolist(),
                "mean": float(own.mean()),
                "interval": mean_interval(own.mean(0), _seed_margin(own)),
                "baseline": found[base].name,
                "difference": None if place == base else float(differences.mean()),
                "difference_interval": None if place == base else mean_interval(differences, margin),
                "costs": {name: cost.to_json() for name, cost in pooled.costs.items() if cost.limit is not None},
                "info": _info(some, info),
            }
        )
    return sorted(rows, key=lambda row: -row["mean"])
