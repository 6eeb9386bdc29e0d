"""A few seeded steps of one environment, which show what its spaces cannot: masks, values and the cost of a step."""

import copy
import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from zoo.errors import UsageError
from zoo.spaces.actions import legal_action
from zoo.spaces.masks import mask_of

TRIAL_STEPS = 16
LONGEST_TRIAL = 1000
TRIAL_SECONDS = 1.0


@dataclass
class Trial:
    observations: list[Any] = field(default_factory=list)
    masks: list[Any] = field(default_factory=list)
    """Only those that were given."""
    rewards: list[Any] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)

    def see(self, observation: Any, mask: Any) -> None:
        self.observations.append(copy.deepcopy(observation))  # Some environments reuse one array.
        if mask is not None:
            self.masks.append(copy.deepcopy(mask))

    def is_like(self, other: "Trial") -> bool:
        """Over the steps that both took, since a slow environment's trial is cut short."""
        pairs = [
            *zip(self.observations, other.observations, strict=False),
            *zip(self.rewards, other.rewards, strict=False),
        ]
        return all(data_equivalence(mine, theirs) for mine, theirs in pairs)


def play_trial(env: Any, whole_episode: bool = False) -> Trial:
    """Random legal actions, with a reset whenever an episode ends. `whole_episode` goes on to the first end."""
    trial = Trial()
    rng = np.random.default_rng(0)
    observation, info = env.reset(seed=0)
    awaits_end = whole_episode
    while True:
        mask = mask_of(env, info, observation)
        trial.see(observation, mask)
        steps = LONGEST_TRIAL if awaits_end else TRIAL_STEPS
        if len(trial.rewards) >= steps or sum(trial.seconds) > TRIAL_SECONDS:
            return trial
        action = legal_action(env.action_space, mask, rng)
        started = time.perf_counter()
        observation, reward, terminated, truncated, info = env.step(action)
        trial.seconds.append(time.perf_counter() - started)
        trial.rewards.append(reward)
        if isinstance(reward, bool | np.bool_) and isinstance(terminated, float):
            raise UsageError("The environment's step seems to swap two values. The reward comes before terminated.")
        if terminated or truncated:
            awaits_end = False
            observation, info = env.reset()
