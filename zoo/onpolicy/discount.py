"""A discount that follows the length of the run's episodes."""

from typing import Any

from zoo.base.team import Team
from zoo.collect.rollout import Rollout
from zoo.onpolicy.settings import ReturnSettings

RECENT_EPISODES = 50


class Discount:
    """1 − 1/length looks about one episode ahead.

    Less would miss late rewards. More would make a wasted step cost almost nothing, and the greedy policy may then
    waste all of them.
    """

    def __init__(self, settings: ReturnSettings, team: Team) -> None:
        self.lowest, self.highest = settings.gamma_range
        self.team = team
        self.lengths: list[int] = []
        self.steps_without_end = 0

    def observe(self, rollout: Rollout) -> None:
        if self.highest == self.lowest:
            return
        ended = self.team.pool([episode.length for episode in rollout.episodes])
        self.lengths = (self.lengths + ended)[-RECENT_EPISODES:]
        self.steps_without_end = 0 if ended else self.steps_without_end + len(rollout.ended)

    @property
    def gamma(self) -> float:
        mean_length = sum(self.lengths) / max(1, len(self.lengths))
        length = max(1, mean_length, self.steps_without_end)
        return min(max(1 - 1 / length, self.lowest), self.highest)

    def state_dict(self) -> dict[str, Any]:
        return {"lengths": self.lengths, "steps_without_end": self.steps_without_end}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.lengths = [int(length) for length in state["lengths"]]
        self.steps_without_end = int(state["steps_without_end"])
