"""Finds wrappers that would make a saved model play differently from how it trained, or report another score."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers

from zoo.envs.objects import innermost, layers, own_wrappers
from zoo.envs.trial import Trial, play_trial

NORMALISES_OBSERVATIONS = (wrappers.NormalizeObservation, wrappers.vector.NormalizeObservation)
NORMALISES_REWARDS = (wrappers.NormalizeReward, wrappers.vector.NormalizeReward)
UNSAVED_STATISTICS = (
    "NormalizeObservation keeps statistics that are not saved with the model, which would play badly once loaded. "
    "Leave that wrapper out: every agent here standardises observations itself, and saves the statistics."
)


def normalises_observations(env: Any) -> bool:
    return any(isinstance(layer, NORMALISES_OBSERVATIONS) and layer.update_running_mean for layer in layers(env))


@contextmanager
def recording_true_rewards(env: Any) -> Iterator[list[Any]]:
    """Keep the rewards that the simulator beneath the user's wrappers pays during a block."""
    simulator = innermost(env)
    rewards: list[Any] = []
    if not own_wrappers(env) or "step" in vars(simulator):
        yield rewards
        return
    step = simulator.step

    def recording_step(action: Any) -> Any:
        result = step(action)
        rewards.append(result[1])
        return result

    simulator.step = recording_step
    try:
        yield rewards
    finally:
        del simulator.step


def _names(found: Sequence[Any]) -> str:
    return " or ".join(dict.fromkeys(type(layer).__name__ for layer in found))


def reward_warning(env: Any, shown: Sequence[Any] = (), paid: Sequence[Any] = ()) -> str | None:
    """`shown` are the rewards of some steps, and `paid` the simulator's own for the same steps."""
    own = own_wrappers(env)
    rewriting = [
        layer for layer in own if isinstance(layer, gymnasium.RewardWrapper | gymnasium.vector.VectorRewardWrapper)
    ]
    if not rewriting and any(isinstance(layer, NORMALISES_REWARDS) for layer in own):
        return "NormalizeReward changes the training return. Scores leave it out, and are the true return."
    if rewriting or (paid and not np.isclose(np.sum(shown), np.sum(paid), atol=0)):
        return f"{_names(rewriting or own)} changes the rewards, so scores are not the environment's own return."
    return None


def state_warning(env: Any, first: Trial, make_fresh: Callable[[], Any]) -> str | None:
    """`first` is the trial that `env` has just played. A second one should repeat it, if a fresh copy's does."""
    own = [layer for layer in own_wrappers(env) if not isinstance(layer, NORMALISES_REWARDS + NORMALISES_OBSERVATIONS)]
    if not own or replace(play_trial(env), rewards=[]).is_like(first):
        return None
    with closing(make_fresh()) as fresh:
        if not replace(play_trial(fresh), rewards=[]).is_like(first):
            return None  # The environment ignores its seed, so nothing can be concluded.
    return (
        f"{_names(own)} seems to keep state from one episode to the next, such as running statistics. "
        "That is not saved with the model, which may play differently once loaded."
    )
