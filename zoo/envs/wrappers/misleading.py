"""Finds wrappers that would make a saved model play differently from how it trained, or report another score."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from zoo.envs.objects import is_named, layers, own_wrappers, simulator_of, without
from zoo.envs.probe import Probe
from zoo.spaces.checks import read_reward

UNSAVED_STATISTICS = (
    "NormalizeObservation keeps statistics that are not saved with the model, which would play badly once loaded. "
    "Leave that wrapper out: every agent here standardises observations itself, and saves the statistics."
)
_REWARD_WRAPPERS = ("RewardWrapper", "VectorRewardWrapper", "NormalizeReward")


def statistics_warning(env: Any) -> str | None:
    normalisers = [layer for layer in layers(env) if is_named(layer, "NormalizeObservation")]
    return UNSAVED_STATISTICS if any(getattr(layer, "update_running_mean", True) for layer in normalisers) else None


@contextmanager
def recording_simulator(env: Any) -> Iterator[Probe]:
    """Keep what the simulator beneath the user's wrappers gives during a block."""
    simulator = simulator_of(env)
    beneath = Probe()
    if not own_wrappers(env) or "step" in vars(simulator):
        yield beneath
        return
    step = simulator.step

    def recording_step(action: Any) -> Any:
        result = step(action)
        beneath.see(result[0], None)
        beneath.rewards.append(read_reward(result[1]))
        return result

    simulator.step = recording_step
    try:
        yield beneath
    finally:
        del simulator.step


def _names(found: Sequence[Any]) -> str:
    return " or ".join(dict.fromkeys(type(layer).__name__ for layer in found))


def reward_warning(env: Any, shown: Sequence[Any] = (), paid: Sequence[Any] = ()) -> str | None:
    """`shown` are the rewards of some steps, and `paid` the simulator's own for the same steps."""
    in_scoring = without(env, "NormalizeReward")
    if rewriting := [layer for layer in layers(in_scoring) if is_named(layer, *_REWARD_WRAPPERS)]:
        suspects = rewriting
    elif any(is_named(layer, "NormalizeReward") for layer in layers(env)):
        return "NormalizeReward changes the training return. Scores leave it out, and are the true return."
    elif paid and not np.isclose(np.sum(shown), np.sum(paid), atol=0):
        suspects = own_wrappers(env)
    else:
        return None
    return f"{_names(suspects)} changes the rewards, so scores are not the environment's own return."


def state_warning(env: Any, shown: Sequence[Probe], beneath: Sequence[Probe]) -> str | None:
    """From two probes on one seed. If the simulator repeats itself and the wrappers do not, they keep state."""
    if not beneath[0].observations or statistics_warning(env):
        return None
    if not beneath[1].is_like(beneath[0]) or replace(shown[1], rewards=[]).is_like(shown[0]):
        return None
    return (
        f"{_names(own_wrappers(env))} seems to keep state from one episode to the next, such as running statistics, "
        "or to be random. State is not saved with the model, which may play differently once loaded."
    )
