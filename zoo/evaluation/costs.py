"""How the costs of some episodes stand against their limits."""

import math
import statistics
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from zoo.envs.wrappers.costs import SUM
from zoo.errors import UsageError, quoted, suggestion
from zoo.settings import Settings

LIMIT_EPISODES = 1000
"""An evaluation plays this many to tell whether a limit is met, if it can afford them."""
CONFIDENCE_MARGIN = 1.5
"""Standard errors by which a mean must clear its limit, so that the limit holds on other episodes."""


def episodes_to_judge(settings: Settings, total_steps: int, episode_steps: float) -> int:
    """A limit needs many. Together, a run's evaluations may take about as many steps as its training does."""
    affordable = int(total_steps / max(1, settings.evaluations * episode_steps))
    return max(settings.eval_episodes, min(LIMIT_EPISODES, affordable))


def episode_costs(names: Collection[str], infos: Sequence[Mapping[str, float]]) -> dict[str, list[float]]:
    """From the last info of each episode."""
    for name in names:
        if not any(name + SUM in info for info in infos):
            hint = suggestion(name, {key for info in infos for key in info})
            raise UsageError(
                f"No step of a whole episode had {quoted(name)} in its info.{hint} "
                "Give it at every step, also when it is 0."
            )
    return {name: [info.get(name + SUM, 0.0) for info in infos] for name in names}


class Cost(NamedTuple):
    """One number of `info`, summed over each episode."""

    sums: list[float]
    limit: float | None

    @property
    def mean(self) -> float:
        return statistics.fmean(self.sums)

    @property
    def standard_error(self) -> float:
        return statistics.pstdev(self.sums) / math.sqrt(max(1, len(self.sums) - 1))

    @property
    def excess(self) -> float:
        """How far it is from surely meeting its limit, as a share of that limit."""
        if self.limit is None:
            return 0.0
        excess = self.mean + CONFIDENCE_MARGIN * self.standard_error - self.limit
        return max(0.0, excess / (abs(self.limit) or 1) - 1e-9)

    def to_json(self) -> dict[str, Any]:
        over = None if self.limit is None else statistics.fmean(one > self.limit + 1e-9 * abs(one) for one in self.sums)
        return {"mean": self.mean, "standard_error": self.standard_error, "limit": self.limit, "share_over": over}
