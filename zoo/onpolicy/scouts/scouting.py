"""When a run sends out scouts, and for how long it follows them."""

from statistics import fmean, pstdev
from typing import Any

from zoo.base.seeding import training_seed
from zoo.base.team import Team
from zoo.collect.collector import Collector
from zoo.collect.rollout import Rollout
from zoo.onpolicy.policy import ActorCritic
from zoo.onpolicy.scouts.lesson import Lesson
from zoo.onpolicy.scouts.search import Search, is_mappable
from zoo.onpolicy.settings import OnPolicySettings
from zoo.training.state import RunState
from zoo.training.trainable import Budget

EARLIEST = 0.2
LATEST = 0.7
"""The share of the run after which a policy would have too little time to learn from scouts."""
LAST_LESSON = 0.85
STALLED_GAIN = 0.1
FEWEST_STEPS = 5_000
MOST_STEPS = 100_000
"""Of a search, which holds all that it sees in memory."""


def has_stalled(returns: list[float]) -> bool:
    """Whether the last quarter of a learning curve adds little. One that is still below 0 may only be cutting costs."""
    quarter = len(returns) // 4
    if not quarter:
        return False
    latest = fmean(returns[-quarter:])
    before = fmean(returns[-2 * quarter : -quarter])
    return returns[-1] <= 0 or latest - before <= STALLED_GAIN * (latest - min(returns))


class Scouting:
    """A run searches once at most."""

    def __init__(self, policy: ActorCritic, settings: OnPolicySettings, seed: int, team: Team) -> None:
        self.policy = policy
        self.settings = settings
        self.seed = seed
        self.team = team
        self.stage = "waiting"
        """Then "due", and then "done"."""
        self.lesson: Lesson | None = None

    def before_rollout(self, collector: Collector, budget: Budget, run: RunState) -> None:
        recent = run.history.recent_returns
        if self.stage == "due":
            self._search(collector, budget, bar=max(recent) + pstdev(recent))
        if not self.lesson:
            return
        if budget.progress >= LAST_LESSON or self.lesson.is_mastered(recent):
            collector.stop_leading()
            return
        self.lesson.rehearse(self.policy, self.team)
        if self.settings.collection == "horizon":
            self.lesson.lead_in(collector, self.policy)

    def after_rollout(self, rollout: Rollout, budget: Budget, run: RunState) -> None:
        if self.stage != "waiting" or self.settings.scouting * budget.total < FEWEST_STEPS:
            return
        if EARLIEST <= budget.progress <= LATEST and has_stalled([point[2] for point in run.curve.points]):
            self.stage = "due" if all(self.team.gather(is_mappable(rollout, self.policy.spaces))) else "done"

    def _search(self, collector: Collector, budget: Budget, bar: float) -> None:
        policy, team = self.policy, self.team
        allowance = min(int(self.settings.scouting * budget.total), MOST_STEPS) // team.size
        search = Search(collector, policy.head, training_seed(self.seed, team.rank, budget.spent), bar)
        finds = team.pool(search.run(allowance))
        self.stage = "done"
        if finds:
            policy.observe(search.observed(), team)  # Or places far from the usual ones would be clipped alike.
            self.lesson = Lesson.of(finds, bar)
            self.lesson.introduce(policy, self.settings.initial_std, team)

    def metrics(self) -> dict[str, float]:
        return {"scouted_return": self.lesson.reward} if self.lesson else {}

    def state_dict(self) -> dict[str, Any]:
        return {"stage": self.stage, "lesson": self.lesson and dict(vars(self.lesson))}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.stage = str(state["stage"])
        self.lesson = state["lesson"] and Lesson(**state["lesson"])
