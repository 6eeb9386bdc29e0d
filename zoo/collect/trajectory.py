"""A whole episode in the environment's own terms, laid out as Minari lays one out."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium.spaces import Dict, Space, Tuple

from zoo.spaces.arrays import as_array
from zoo.spaces.lists import is_list_space


@dataclass(frozen=True, eq=False, repr=False)
class Trajectory:
    """An episode of T steps. In a Dict or Tuple space, observations and actions are a dict or tuple of arrays."""

    observations: Any
    """T + 1 of them: the one that each action answered, and then the last."""
    actions: Any
    rewards: np.ndarray
    terminations: np.ndarray
    truncations: np.ndarray
    infos: list[dict[str, Any]]
    """T + 1 of them, one for each observation. The first is from `reset`."""
    observation_space: Space[Any] = field(kw_only=True)
    action_space: Space[Any] = field(kw_only=True)
    seed: int | None = field(default=None, kw_only=True)
    env_spec: Any = field(default=None, kw_only=True)
    """Gymnasium's recipe for the environment, if it has one that can be saved."""
    known_words: Container[str] = field(default=(), kw_only=True)
    """Those that the environment's code spells out. They decide which text of the infos a dataset keeps."""

    def __len__(self) -> int:
        return len(self.rewards)

    @property
    def episode_return(self) -> float:
        """The sum of the rewards. Of a vector of rewards, only the first counts, as in a score."""
        return float(self.rewards.reshape(len(self), -1)[:, 0].sum())

    def __repr__(self) -> str:
        return f"Trajectory(steps={len(self)}, episode_return={self.episode_return:.6g}, seed={self.seed})"


def stacked(space: Space[Any], values: Sequence[Any]) -> Any:
    """Members of a space, as one value whose arrays have a leading axis. Text, a Sequence or a Graph is listed."""
    if isinstance(space, Dict):
        return {key: stacked(child, [value[key] for value in values]) for key, child in space.spaces.items()}
    if isinstance(space, Tuple):
        return tuple(stacked(child, [value[index] for value in values]) for index, child in enumerate(space.spaces))
    if isinstance(values[0], str) or is_list_space(space):
        return list(values)
    return np.stack([as_array(value).reshape(space.shape or ()) for value in values]).astype(space.dtype)
