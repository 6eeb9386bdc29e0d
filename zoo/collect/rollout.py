"""Experience as the collector hands it over."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from zoo.policy import Tensors


class Episode(NamedTuple):
    """One agent's finished episode."""

    job: int
    reward: float
    """The return, exactly as the environment paid it."""
    length: int
    info: Mapping[str, float]
    row: int = 0


@dataclass
class Rollout:
    """T steps of N rows. Every tensor starts [T, N] unless it says otherwise."""

    inputs: Tensors
    """[T + 1, N]: the last is what the next step would act on."""
    finals: Tensors
    """[K]: the true last observation for each of the K true entries of `ended`, in their order."""
    memory: Tensors
    """[⌈T / memory_every⌉, N]: the policy's memory before every `memory_every`-th step."""
    actions: Tensor
    notes: Tensors
    rewards: Tensor
    """[T, N, reward size]"""
    terminated: Tensor
    ended: Tensor
    """Terminated or truncated."""
    valid: Tensor
    """False where no real transition took place. Learning must skip those."""
    episodes: list[Episode]
    restarted: bool
    """Whether every row began a fresh episode, rather than going on from the last rollout."""

    def observed(self) -> Tensors:
        """The inputs of the real transitions, [count]."""
        if self.valid.all():
            return {key: values[:-1].flatten(0, 1) for key, values in self.inputs.items()}
        return {key: values[:-1][self.valid] for key, values in self.inputs.items()}


def successors(values: Tensor, finals: Tensor | None, ended: Tensor) -> Tensor:
    """What truly followed each step, never a reset: `values` [T + 1, N] moved up by one, with `finals` [K] put in."""
    following = values[1:].clone()
    if finals is not None:
        following[ended] = finals
    return following
