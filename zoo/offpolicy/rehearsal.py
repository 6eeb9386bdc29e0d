"""How much an agent that began as a clone goes on cloning while it learns."""

import math
import statistics
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

LEAST_WEIGHT = 1e-3
"""At this weight, cloning stops."""
FADED_BY = 0.75
"""The share of a run that it takes to get there without a setback."""
RETREAT = 10
"""A setback multiplies the weight by this."""
FIRST_EPISODES = 16
RECENT_EPISODES = 8
STANDARD_ERRORS = 3


@dataclass
class Rehearsal:
    """The weight fades, so that the agent can pass a poor teacher, and returns when it plays worse than it began.

    Fading alone frees the policy faster than the values can learn what lies beyond a good teacher's actions.
    """

    weight: float = 1.0
    first_returns: list[float] = field(default_factory=list)
    recent_returns: list[float] = field(default_factory=list)

    @property
    def has_faded(self) -> bool:
        return self.weight <= LEAST_WEIGHT

    def update(self, returns: Iterable[float], share_of_run: float) -> None:
        """After a cycle that took this share of the run, and finished episodes with these returns."""
        self.weight = max(LEAST_WEIGHT, self.weight * LEAST_WEIGHT ** (share_of_run / FADED_BY))
        for episode_return in returns:
            is_early = len(self.first_returns) < FIRST_EPISODES
            (self.first_returns if is_early else self.recent_returns).append(float(episode_return))
        if len(self.recent_returns) < RECENT_EPISODES:
            return
        if self._is_setback():
            self.weight = min(1.0, self.weight * RETREAT)
        self.recent_returns = []

    def _is_setback(self) -> bool:
        first, recent = self.first_returns, self.recent_returns
        standard_error = statistics.stdev(first) * math.sqrt(1 / len(first) + 1 / len(recent))
        return statistics.fmean(recent) < statistics.fmean(first) - STANDARD_ERRORS * standard_error

    def state_dict(self) -> dict[str, Any]:
        return asdict(self)
