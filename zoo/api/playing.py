"""Scoring an agent, keeping its episodes, and recording it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from zoo.agent import AnyAgent
from zoo.collect.trajectory import Trajectory
from zoo.envs.objects import is_made
from zoo.envs.task import Task
from zoo.envs.wrappers.named import Wrapper
from zoo.errors import UsageError
from zoo.evaluation import scores, video
from zoo.evaluation.rollouts import rollouts as play_and_keep
from zoo.evaluation.scores import Evaluation


def _other_task(agent: AnyAgent, env: Any, env_args: Mapping[str, Any], wrappers: Sequence[Wrapper] | None) -> Task:
    if wrappers is None:
        is_wrapped_already = env is not None and is_made(env)
        wrappers = () if is_wrapped_already or not agent.setup.environment["wrappers"] else agent.task.wrappers
    if env is not None:
        return Task.of(env, env_args, wrappers)
    return agent.task.with_changes({**agent.task.args, **env_args}, wrappers)


def evaluate(
    agent: AnyAgent,
    episodes: int = 100,
    *,
    seed: int | None = None,
    deterministic: bool | None = None,
    gene: int | None = None,
    env: Any = None,
    env_args: Mapping[str, Any] | None = None,
    wrappers: Sequence[Wrapper] | None = None,
) -> Evaluation:
    """Score an agent.

    Args:
        agent: What `make` or `load` returned.
        episodes: How many to play, each to its end.
        seed: The first episode's seed; later ones count up. By default 0, or else past the seeds that the model cloned.
        deterministic: True takes the likeliest action, and False samples. By default, whichever the model does.
        gene: The member of a population that acts, instead of the best.
        env: Another environment to play, in any form that `make` takes.
        env_args: Arguments for it or, without `env`, changes to those of the agent's own.
        wrappers: In place of the agent's own. An `env` that is already made is taken to be wrapped already.
    """
    if env is not None or env_args or wrappers is not None:
        agent = agent.playing(_other_task(agent, env, env_args or {}, wrappers))
    return scores.evaluate(agent, episodes, seed=seed, deterministic=deterministic, member=gene)


def rollouts(
    agent: AnyAgent,
    episodes: int = 10,
    *,
    seed: int | None = None,
    deterministic: bool | None = None,
    gene: int | None = None,
    env: Any = None,
    env_args: Mapping[str, Any] | None = None,
    wrappers: Sequence[Wrapper] | None = None,
) -> list[Trajectory]:
    """Play the episodes that `evaluate` would with these arguments, and keep every step of them.

    In an environment of several agents, each has a `Trajectory` of its own, with its name in `infos[0]["agent"]`.
    """
    if env is not None or env_args or wrappers is not None:
        agent = agent.playing(_other_task(agent, env, env_args or {}, wrappers))
    return play_and_keep(agent, episodes, seed=seed, deterministic=deterministic, member=gene)


def record(
    agent: AnyAgent,
    out: Path | str,
    episodes: int = 1,
    *,
    seed: int | None = None,
    deterministic: bool | None = None,
    gene: int | None = None,
    population: bool = False,
    dream: bool = False,
    overlay: bool = False,
) -> video.Recording:
    """Record an agent to a video.

    Args:
        agent: What `make` or `load` returned.
        out: An .mp4 or .gif file.
        episodes: How many to play, one after another.
        seed: The first episode's seed; later ones count up.
        deterministic: True takes the likeliest action, and False samples. By default, whichever the model does.
        gene: The member of a population that acts, instead of the best.
        population: Show up to 16 members side by side, on the same seeds.
        dream: Show the real frames beside what a world model makes of them.
        overlay: Show what `inspect` gives beside each frame.
    """
    if dream and (population or overlay):
        raise UsageError(f"Choose either --dream or {'--population' if population else '--overlay'}.")
    if dream and not agent.policy.can_dream:
        raise UsageError("--dream needs an agent with a world model that was trained with --pixels.")
    if agent.task.one_copy:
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
