"""The settings that a run gets: the agent's defaults, then its preset for the task, then the user's."""

from collections.abc import Mapping, Set
from dataclasses import replace
from typing import Any

from zoo.envs.infer_spec import infer_spec
from zoo.envs.objects import is_pettingzoo
from zoo.envs.probe import LONGEST_PROBE
from zoo.envs.randomness import seeded_globals
from zoo.envs.task import Task
from zoo.errors import tell
from zoo.registry import AgentSpec
from zoo.settings import Settings, declared

ONE_COPY_EVALUATION = {"evaluations": 4, "eval_episodes": 10}
"""The most that a preset asks of one copy, which has to play the episodes one after another."""


def settings_for(
    spec: AgentSpec,
    task: Task,
    given: Mapping[str, Any],
    inherited: Mapping[str, Any] | None = None,
    chosen: Mapping[str, Any] | None = None,
) -> Settings:
    """`given` is the user's, as `Settings.read` returns them. Of those, `pixels` and one copy say what the task is.

    In fine-tuning, the `inherited` settings of the starting model take the preset's place wherever it has them.
    Those that `auto` has `chosen` take the place of a task's own table, and go over the tables for its kinds.
    """
    with seeded_globals(0):  # The first copy may draw its layout as it is built.
        kinds = task.kinds({**(inherited or {}), **given}.get("pixels", False))
        tables = spec.preset(task.preset_id, kinds) if chosen is None else {**spec.preset(None, kinds), **chosen}
        preset = {**spec.settings.read(tables), **(inherited or {})}
        if _has_one_copy(task, given):
            preset |= _for_one_copy(spec, preset)
    settings = spec.settings(**preset | dict(given))
    if by_episode := _by_episode(spec, task, settings, {*preset, *given}):
        settings = replace(settings, **by_episode)
    if inherited is None and "self_play" not in given and _is_zero_sum(task, settings):
        tell("One player's gain is the other's loss, so self_play is on. It is scored against a random player.")
        return replace(settings, self_play=True)
    return settings


def _has_one_copy(task: Task, given: Mapping[str, Any]) -> bool:
    source = task.source
    is_declared = given.get("one_copy", given.get("num_envs") == 1 and not source.is_library)
    return not source.is_vector and (is_declared or not source.can_copy)


def _for_one_copy(spec: AgentSpec, preset: Mapping[str, Any]) -> dict[str, Any]:
    """Presets are written for many copies. One copy takes the steps of them all."""
    usual = {name: preset.get(name, field.default) for name, field in declared(spec.settings).items()}
    evaluation = {name: min(most, usual[name]) for name, most in ONE_COPY_EVALUATION.items()}
    return {"one_copy": True} | evaluation | with_copies(spec.settings, usual, 1)


def with_copies(kind: type[Settings], usual: Mapping[str, Any], copies: int) -> dict[str, Any]:
    """The settings under which fewer copies take a cycle's usual steps."""
    values = {"num_envs": copies}
    if horizon := declared(kind).get("horizon"):
        values["horizon"] = int(min(usual["horizon"] * usual["num_envs"] // copies, horizon.high))
    return values


def _may_play(task: Task, settings: Settings) -> bool:
    """At random, which a user's only copy must not: it may be a real device."""
    return task.is_trusted or not settings.one_copy


def _by_episode(spec: AgentSpec, task: Task, settings: Settings, chosen: Set[str]) -> dict[str, Any]:
    """The settings that follow the length of an episode, but for those already `chosen`."""
    if not (spec.by_episode and _may_play(task, settings)):
        return {}
    names = spec.by_episode(0).keys() - chosen
    if not names:
        return {}
    length = infer_spec(task.under(settings), settings, steps=LONGEST_PROBE).longest_episode
    return {name: spec.by_episode(length)[name] for name in names} if length else {}


def _is_zero_sum(task: Task, settings: Settings) -> bool:
    with seeded_globals(0):
        if not (_may_play(task, settings) and is_pettingzoo(task.first_copy())):
            return False
    return infer_spec(task.under(settings), settings).is_zero_sum
