"""Scoring an agent, keeping its episodes, and recording it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from zoo.agent import Agent, AnyAgent
from zoo.api.opponents import against
from zoo.api.rules import as_rule, stands_for_rule
from zoo.collect.trajectory import Trajectory
from zoo.envs.objects import is_made
from zoo.envs.task import Task
from zoo.envs.wrappers.named import Wrapper
from zoo.errors import UsageError, quoted
from zoo.evaluation import scores, video
from zoo.evaluation.rollouts import rollouts as play_and_keep
from zoo.evaluation.scores import Evaluation
from zoo.settings import read_limits

Player = AnyAgent | Callable[..., Any] | str
"""An agent, or a rule."""


def _other_task(agent: AnyAgent, env: Any, env_args: Mapping[str, Any], wrappers: Sequence[Wrapper] | None) -> Task:
    if wrappers is None:
        is_wrapped_already = env is not None and is_made(env)
        wrappers = () if is_wrapped_already or not agent.setup.environment["wrappers"] else agent.task.wrappers
    if env is not None:
        return Task.of(env, env_args, wrappers)
    return agent.task.with_changes({**agent.task.args, **env_args}, wrappers)


def in_task(
    agent: Any, env: Any = None, env_args: Mapping[str, Any] | None = None, wrappers: Sequence[Wrapper] | None = None
) -> AnyAgent:
    """An agent or a rule, in the environment that those arguments ask for."""
    if stands_for_rule(agent):
        return as_rule(agent, env, env_args, wrappers)
    if not hasattr(agent, "playing"):
        raise UsageError(f"{quoted(agent)} is neither an agent nor a function. `zoo.load` opens a saved model.")
    if env is not None or env_args or wrappers is not None:
        return agent.playing(_other_task(agent, env, env_args or {}, wrappers))
    return agent


def with_limits(agent: AnyAgent, limits: Mapping[str, float | None]) -> AnyAgent:
    """The same, but its episodes also sum those numbers of `info`."""
    return agent.playing(replace(agent.task, limits={**agent.task.limits, **limits})) if limits else agent


def evaluate(
    agent: Player,
    episodes: int = 100,
    *,
    seed: int | None = None,
    deterministic: bool | None = None,
    gene: int | None = None,
    env: Any = None,
    env_args: Mapping[str, Any] | None = None,
    wrappers: Sequence[Wrapper] | None = None,
    opponent: Any = None,
    limits: Mapping[str, float] | Sequence[str] = (),
) -> Evaluation:
    """Score an agent.

    Args:
        agent: What `make` or `load` returned, or a rule, which needs `env`.
        episodes: How many to play, each to its end.
        seed: The first episode's seed; later ones count up. By default 0, or else past the seeds that the model cloned.
        deterministic: True takes the likeliest action, and False samples. By default, whichever the model does.
        gene: The member of a population that acts, instead of the best.
        env: Another environment to play, in any form that `make` takes.
        env_args: Arguments for it or, without `env`, changes to those of the agent's own.
        wrappers: In place of the agent's own. An `env` that is already made is taken to be wrapped already.
        opponent: In a game of two: a model, its name or a rule. By default the other player moves at random.
        limits: Numbers in `info` whose sums to report against these limits, beside any that the model has.
    """
    agent = against(with_limits(in_task(agent, env, env_args, wrappers), read_limits(limits)), opponent)
    return scores.evaluate(agent, episodes, seed=seed, deterministic=deterministic, member=gene)


def rollouts(
    agent: Player,
    episodes: int = 10,
    *,
    seed: int | None = None,
    deterministic: bool | None = None,
    gene: int | None = None,
    env: Any = None,
    env_args: Mapping[str, Any] | None = None,
    wrappers: Sequence[Wrapper] | None = None,
    opponent: Any = None,
) -> list[Trajectory]:
    """Play the episodes that `evaluate` would with these arguments, and keep every step of them.

    In an environment of several agents, each has a `Trajectory` of its own, with its name in `infos[0]["agent"]`.
    """
    agent = against(in_task(agent, env, env_args, wrappers), opponent)
    return play_and_keep(agent, episodes, seed=seed, deterministic=deterministic, member=gene)


def record(
    agent: Player,
    out: Path | str,
    episodes: int = 1,
    *,
    seed: int | None = None,
    deterministic: bool | None = None,
    gene: int | None = None,
    population: bool = False,
    dream: bool = False,
    overlay: bool = False,
    env: Any = None,
    env_args: Mapping[str, Any] | None = None,
    wrappers: Sequence[Wrapper] | None = None,
    opponent: Any = None,
) -> video.Recording:
    """Record an agent to a video.

    Args:
        agent: What `make` or `load` returned, or a rule, which needs `env`.
        out: An .mp4 or .gif file.
        episodes: How many to play, one after another.
        seed: The first episode's seed; later ones count up.
        deterministic: True takes the likeliest action, and False samples. By default, whichever the model does.
        gene: The member of a population that acts, instead of the best.
        population: Show up to 16 members side by side, on the same seeds.
        dream: Show the real frames beside what a world model makes of them.
        overlay: Show what `inspect` gives beside each frame.
        env: Another environment to play, as for `evaluate`.
        env_args: Arguments for it, or changes to those of the agent's own.
        wrappers: In place of the agent's own.
        opponent: In a game of two, as for `evaluate`.
    """
    agent = against(in_task(agent, env, env_args, wrappers), opponent)
    if dream and (population or overlay):
        raise UsageError(f"Choose either --dream or {'--population' if population else '--overlay'}.")
    if dream and not agent.policy.can_dream:
        raise UsageError("--dream needs an agent with a world model that was trained with --pixels.")
    if agent.task.one_copy and isinstance(agent, Agent):
        agent.close_training_environments()  # It may have to be opened again, to be drawn.
    return video.record(
        agent,
        out,
        episodes,
        seed=agent.score_seed if seed is None else seed,
        deterministic=agent.is_greedy(deterministic),
        member=gene,
        population=population,
        own_frames=dream,
        overlay=overlay,
    )
