"""Registers the tasks of untuned.py as `untuned/NAME-v0`. No preset knows these ids."""

from typing import Any, NamedTuple

import gymnasium

import hard_tasks
from zoo.envs.sources.families import family_of


class Trial(NamedTuple):
    source: Any
    """An id, or a class or function of hard_tasks.py."""
    steps: int
    goal: float | None = None
    args: dict[str, Any] | None = None
    limit: int | None = None
    """Steps in an episode, for an environment that sets none."""


TRIALS = {
    "CartPole": Trial("CartPole-v1", 500_000, 500),
    "Acrobot": Trial("Acrobot-v1", 500_000, -85),
    "MountainCar": Trial("MountainCar-v0", 500_000, -110),
    "MountainCarContinuous": Trial("MountainCarContinuous-v0", 500_000, 93),
    "Pendulum": Trial("Pendulum-v1", 500_000, -165),
    "CliffWalking": Trial("CliffWalking-v1", 500_000, -15, limit=200),
    "FrozenLake8x8": Trial("FrozenLake8x8-v1", 500_000, 0.8),
    "Taxi": Trial("Taxi-v4", 500_000, 7.5),
    "DoorKey6x6": Trial("MiniGrid-DoorKey-6x6-v0", 500_000, 0.9),
    "LunarLander": Trial("LunarLander-v3", 1_000_000, 270),
    "LunarLanderWind": Trial("LunarLander-v3", 1_000_000, 240, {"enable_wind": True}),
    "CartpoleSwingup": Trial("dm_control/cartpole-swingup-v0", 1_000_000, 750),
    "Swimmer": Trial("Swimmer-v5", 2_000_000, 300),
    "Hopper": Trial("Hopper-v5", 2_000_000, 2500),
    "Decoy": Trial(hard_tasks.Decoy, 500_000),
    "DeepSea": Trial(hard_tasks.DeepSea, 500_000),
    "Zigzag": Trial(hard_tasks.Zigzag, 500_000),
    "Rooms": Trial(hard_tasks.Rooms, 500_000),
    "Trap": Trial(hard_tasks.Trap, 500_000),
    # The defaults were chosen without these three.
    "NoisyAcrobot": Trial(hard_tasks.noisy_acrobot, 500_000),
    "SparsePendulum": Trial(hard_tasks.SparsePendulum, 500_000),
    "KeyCorridor": Trial(hard_tasks.KeyCorridor, 500_000),
}


def alias(name: str) -> str:
    return f"untuned/{name}-v0"


def register(name: str, trial: Trial) -> None:
    if not isinstance(trial.source, str):
        gymnasium.register(alias(name), trial.source)
        return
    family_of(trial.source).register(trial.source)
    spec = gymnasium.spec(trial.source)
    limit = trial.limit or spec.max_episode_steps
    gymnasium.register(alias(name), spec.entry_point, max_episode_steps=limit, kwargs=spec.kwargs | (trial.args or {}))


for item in TRIALS.items():
    register(*item)
