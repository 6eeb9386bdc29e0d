"""What a task of the suite consists of, and how its episodes are played."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import gymnasium
import numpy as np

from zoo.envs.sources.families import family_of

FIRST_SEED = 10_000
"""Past those of the score that ends a run, and below any that training uses."""

Rule = Callable[[], Callable[[Any], Any]]


@dataclass(frozen=True)
class Task:
    source: type[gymnasium.Env] | str
    """A class, or an id as `zoo train` takes it."""
    kind: str
    reference: str
    """What the rule is, in a few words."""
    rule: Rule | None = None
    is_optimal: bool = False
    solved: float | None = None
    """The score to reach, for a task with no rule."""
    held_aside: bool = False
    args: Mapping[str, Any] = field(default_factory=dict)
    episodes: int = 100

    @property
    def env(self) -> str:
        """As `zoo train` takes it, from any folder."""
        return self.source if isinstance(self.source, str) else f"{inspect.getfile(self.source)}:{self.source.__name__}"

    @property
    def seeds(self) -> range:
        return range(FIRST_SEED, FIRST_SEED + self.episodes)

    def make(self) -> gymnasium.Env:
        if not isinstance(self.source, str):
            return self.source(**self.args)
        family = family_of(self.source)
        family.register(self.source)
        return family.make(self.source, **self.args)


def episode_return(env: gymnasium.Env, seed: int, act: Callable[[Any, dict], Any]) -> float:
    """`act` is given the observation and the info."""
    observation, info = env.reset(seed=seed)
    total = 0.0
    while True:
        observation, reward, terminated, truncated, info = env.step(act(observation, info))
        total += float(reward)
        if terminated or truncated:
            return total


def rule_returns(env: gymnasium.Env, rule: Rule, seeds: Iterable[int]) -> list[float]:
    def play(seed: int) -> float:
        policy = rule()
        return episode_return(env, seed, lambda observation, _: policy(observation))

    return [play(seed) for seed in seeds]


def chance_returns(env: gymnasium.Env, seeds: Iterable[int]) -> list[float]:
    """Of random legal actions."""
    space = env.action_space
    space.seed(0)

    def act(_: Any, info: dict) -> Any:
        return space.sample(info["action_mask"].astype(np.int8)) if "action_mask" in info else space.sample()

    return [episode_return(env, seed, act) for seed in seeds]
