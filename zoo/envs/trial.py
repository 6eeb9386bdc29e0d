"""A few seeded steps of one environment, which show what its spaces cannot: masks, values and the cost of a step."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from zoo.base.digest import are_alike
from zoo.errors import UsageError
from zoo.spaces.actions import legal_action
from zoo.spaces.arrays import copied
from zoo.spaces.checks import read_reward
from zoo.spaces.masks import mask_of

TRIAL_STEPS = 16
LONGEST_TRIAL = 1000
TRIAL_SECONDS = 1.0

Act = Callable[[Any, Any, bool], Any]
"""(observation, mask or None, first step of the episode) -> action"""


@dataclass
class Trial:
    observations: list[Any] = field(default_factory=list)
    masks: list[Any] = field(default_factory=list)
    """Only those that were given."""
    rewards: list[Any] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)

    def see(self, observation: Any, mask: Any) -> None:
        self.observations.append(copied(observation))  # Some environments reuse one array.
        if mask is not None:
            self.masks.append(copied(mask))

    def is_like(self, other: "Trial") -> bool:
        """Over the steps that both took, since a slow environment's trial is cut short."""
        pairs = [
            *zip(self.observations, other.observations, strict=False),
            *zip(self.rewards, other.rewards, strict=False),
        ]
        return all(are_alike(mine, theirs) for mine, theirs in pairs)


def play_trial(env: Any, act: Act | None = None, steps: int = TRIAL_STEPS, whole_episode: bool = False) -> Trial:
    """Without `act`, the actions are random legal ones. `whole_episode` goes on to the first end of an episode."""
    trial = Trial()
    rng = np.random.default_rng(0)
    observation, info = env.reset(seed=0)
    awaits_end = whole_episode and steps > 0
    is_first = True
    while True:
        mask = mask_of(env, info, observation)
        trial.see(observation, mask)
        if len(trial.rewards) >= (LONGEST_TRIAL if awaits_end else steps) or sum(trial.seconds) > TRIAL_SECONDS:
            return trial
        action = act(observation, mask, is_first) if act else legal_action(env.action_space, mask, rng)
        started = time.perf_counter()
        observation, reward, terminated, truncated, info = env.step(action)
        trial.seconds.append(time.perf_counter() - started)
        trial.rewards.append(read_reward(reward))
        if isinstance(reward, bool | np.bool_) and isinstance(terminated, float):
            raise UsageError("The environment's step seems to swap two values. The reward comes before terminated.")
        is_first = bool(terminated or truncated)
        if is_first:
            awaits_end = False
            observation, info = env.reset()
