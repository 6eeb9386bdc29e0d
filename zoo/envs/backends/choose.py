"""Looks at a task once, and chooses what steps it."""

import time
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from zoo.base.machine import cores
from zoo.envs.backends import pool
from zoo.envs.backends.batch import EnvBatch
from zoo.envs.backends.local import LocalBatch, blaming_environment
from zoo.envs.task import Task
from zoo.envs.wrappers.multiagent import ParallelGame, TwoPlayerGame
from zoo.errors import UsageError, quoted
from zoo.settings import Settings
from zoo.spaces.actions import ActionDecoder
from zoo.spaces.leaves import choice_counts
from zoo.spaces.masks import flat_mask, mask_of, without_mask
from zoo.spaces.spaces import Spaces

BACKENDS = ("auto", "gymnasium", "envpool")
# Waking another core costs about a fifth of this, so less work than this is done in place.
SECONDS_WORTH_SHARING = 5e-4
TIMED_STEPS = 8


class Survey(NamedTuple):
    spaces: Spaces
    step_seconds: float
    has_opponent: bool


def _reward_size(env: Any, reward: Any = 0.0) -> int:
    space = getattr(env.unwrapped, "single_reward_space", getattr(env.unwrapped, "reward_space", None))
    return int(np.prod(space.shape)) if space is not None else int(np.size(reward))


def _survey_vector(env: Any, settings: Settings) -> Survey:
    _, info = env.reset(seed=0)
    masked = settings.masks and ("action_mask" in info or hasattr(env, "action_masks"))
    return Survey(
        Spaces(env.single_observation_space, env.single_action_space, masked, None, _reward_size(env)), 0, False
    )


def _survey_table(table: ParallelGame, settings: Settings) -> Survey:
    observations, infos = table.env.reset(seed=0)
    masks = {name: without_mask(seen, infos.get(name, {}))[1] for name, seen in observations.items()}
    state = getattr(table.env, "state_space", None)
    try:
        if state is not None:
            table.env.state()
    except NotImplementedError:
        state = None
    moves = {name: _legal_sample(table.action_space, mask) for name, mask in masks.items()}
    started = time.perf_counter()
    rewards = table.env.step(moves)[1]
    seconds = time.perf_counter() - started
    masked = settings.masks and any(mask is not None for mask in masks.values())
    reward_size = int(np.size(next(iter(rewards.values()))))
    spaces = Spaces(table.observation_space, table.action_space, masked, state, reward_size, len(table.names))
    return Survey(spaces, seconds, False)


def _legal_sample(space: Any, mask: Any) -> Any:
    if mask is None:
        return space.sample()
    spaces = Spaces(space, space)
    legal, row = flat_mask(mask), []
    if len(legal) != spaces.mask_size:
        raise UsageError(
            f"The action mask has {len(legal)} entries, but there are {spaces.mask_size} discrete choices."
        )
    for leaf in spaces.action_leaves:
        for count in choice_counts(leaf.space) or [0] * int(np.prod(leaf.space.shape)):
            row.append(legal[:count].argmax() if count else 0)
            legal = legal[count:]
    return ActionDecoder(spaces).each(np.array([row], np.float32))[0]


def survey(task: Task, settings: Settings) -> Survey:
    """Play a few steps on a spare copy: masks, the reward's shape and the cost of a step show only in play."""
    with blaming_environment():
        if task.vector:
            return _survey_vector(task.vector, settings)
        with closing(task.make()) as env:
            if isinstance(env, ParallelGame):
                return _survey_table(env, settings)
            plain = Spaces(env.observation_space, env.action_space)  # Refuses an unsupported space before sampling.
            observation, info = env.reset(seed=0)
            plain.stack([observation])  # Later, one of the wrong shape would be broadcast in silence.
            masked, times = mask_of(env, info) is not None, []
            for _ in range(TIMED_STEPS):
                action = _legal_sample(env.action_space, mask_of(env, info))
                started = time.perf_counter()
                _, reward, terminated, truncated, info = env.step(action)
                times.append(time.perf_counter() - started)
                if terminated or truncated:
                    break
            spaces = Spaces(
                env.observation_space, env.action_space, masked and settings.masks, None, _reward_size(env, reward)
            )
            return Survey(spaces, float(np.median(times)), isinstance(env.unwrapped, TwoPlayerGame))


def choose_backend(asked: str, task: Task, settings: Settings) -> str:
    if asked not in BACKENDS:
        raise UsageError(f"The back end must be one of {', '.join(BACKENDS)}, not {quoted(asked)}.")
    if task.vector and settings.needs_seeded_episodes:
        raise UsageError("These settings play each episode on a seed of its own, which a vector environment cannot.")
    possible = task.is_plain and not settings.needs_seeded_episodes
    if asked == "envpool" and not possible:
        raise UsageError(
            "EnvPool runs only a plain id: no arguments, wrappers, pixels, stacks, repeats or seeded episodes. "
            "Use the gymnasium back end."
        )
    if asked == "envpool" or (asked == "auto" and possible and task.id in pool.COMPARED and pool.is_installed()):
        return "envpool"
    return "vector" if task.vector else "gymnasium"


def open_batch(task: Task, found: Survey, size: int, backend: str, workers: int = 0) -> EnvBatch:
    """`workers` counts this process; 0 takes as many as the work in one step can keep busy."""
    if task.vector:
        from zoo.envs.backends.vector import VectorBatch

        return VectorBatch(task.vector, found.spaces, task.episode_limit)
    workers = min(size, workers or max(1, min(cores(), round(size * found.step_seconds / SECONDS_WORTH_SHARING))))
    if backend == "envpool":
        return pool.PoolBatch(str(task.id), found.spaces, size, workers)
    if workers > 1 and task.for_worker():
        from zoo.envs.backends.workers import WorkerBatch

        return WorkerBatch(task, found.spaces, size, workers)
    return LocalBatch(task, found.spaces, size)
