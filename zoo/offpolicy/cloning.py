"""The behaviour-cloning loss with which an agent that began as a clone goes on learning.

Without it, values that are still wrong for the actions that no teacher took would soon undo the clone.
"""

import math
import statistics
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from torch import Tensor

from zoo.policy import Policy
from zoo.training.imitation import Demonstrated, cloning_losses

FIRST_EPISODES = 16
RECENT_EPISODES = 8
FADE = 0.7
"""Multiplies the weight when the recent episodes are as good as the first."""
RETREAT = 10
"""Multiplies it when they are clearly worse."""
STANDARD_ERRORS = 3
LEAST_WEIGHT = 1e-3
"""At this weight, cloning stops."""
EARLIEST_END = 0.75
"""The share of a run that it takes at least to get there."""


class Cloning(NamedTuple):
    """What the loss needs in one gradient step."""

    batch: Demonstrated
    weight: Tensor

    def loss(self, policy: Policy) -> Tensor:
        losses = cloning_losses(policy, self.batch, policy.initial_memory(len(self.batch.actions)))
        return self.weight * (losses.action + losses.spread)


@dataclass
class CloningWeight:
    """The weight fades while the agent plays as well as it began, so that it can pass its teacher.

    Fading by the clock alone frees the policy faster than the values can learn what lies beyond the teacher's actions.
    """

    weight: float = 1.0
    first_returns: list[float] = field(default_factory=list)
    recent_returns: list[float] = field(default_factory=list)

    @property
    def has_faded(self) -> bool:
        return self.weight <= LEAST_WEIGHT

    def update(self, returns: Iterable[float], progress: float) -> None:
        """After a cycle that finished episodes with these returns, at this share of the run."""
        for episode_return in returns:
            is_early = len(self.first_returns) < FIRST_EPISODES
            (self.first_returns if is_early else self.recent_returns).append(float(episode_return))
        first, recent = self.first_returns, self.recent_returns
        if len(recent) < RECENT_EPISODES:
            return
        self.recent_returns = []
        gain = statistics.fmean(recent) - statistics.fmean(first)
        standard_error = statistics.stdev(first) * math.sqrt(1 / len(first) + 1 / len(recent))
        if gain >= 0:
            lowest = LEAST_WEIGHT ** min(1, progress / EARLIEST_END)
            self.weight = max(lowest, self.weight * FADE)
        elif gain < -STANDARD_ERRORS * standard_error:
            self.weight = min(1.0, self.weight * RETREAT)

    def state_dict(self) -> dict[str, Any]:
        return asdict(self)
