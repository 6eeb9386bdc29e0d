"""When a run sends out scouts, and for how long it follows them."""

import copy
import math
from collections.abc import Sequence
from statistics import fmean, pstdev
from typing import Any

from torch import Tensor

from zoo.agent import Budget
from zoo.base.seeding import training_seed
from zoo.base.team import Team
from zoo.collect.collector import Collector
from zoo.collect.rollout import Rollout
from zoo.onpolicy.policy import ActorCritic
from zoo.onpolicy.scouts.lesson import Lesson, stop_leading
from zoo.onpolicy.scouts.luck import is_repeatable, returns_elsewhere
from zoo.onpolicy.scouts.search import Search, is_mappable
from zoo.onpolicy.settings import OnPolicySettings
from zoo.training.state import RunState

EARLIEST = 0.2
LATEST = 0.7
"""The share of the run after which a policy would have too little time to learn from scouts."""
LAST_LESSON = 0.85
STALLED_GAIN = 0.1
FEWEST_STEPS = 5_000
MOST_STEPS = 100_000
"""Of a search, which holds all that it sees in memory."""
TESTING_SHARE = 0.1
"""Of a search's steps. Each test of its finds on other seeds may take this many more."""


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
        self.search: Search | None = None
        """While it is under way, which may be over several calls of `train`. A checkpoint does not keep it."""
        self.lesson: Lesson | None = None
        self._taught_at = -math.inf

    def before_rollout(self, collector: Collector, budget: Budget, run: RunState) -> None:
        recent = run.history.recent_returns
        if self.stage == "due":
            self._search(collector, budget, recent)
        if not self.lesson:
            return
        if budget.progress >= LAST_LESSON or self.lesson.is_mastered(recent):
            stop_leading(collector)
            return
        if budget.spent - self._taught_at < self.settings.cycle_steps / 2:  # The budget cut the last cycle short.
            return
        self._taught_at = budget.spent
        self.lesson.rehearse(self.policy, self.team)
        if self.settings.collection == "horizon":
            self.lesson.lead_in(collector, self.policy)

    def after_rollout(self, rollout: Rollout, budget: Budget, run: RunState) -> None:
        is_time = self.stage == "waiting" and EARLIEST <= budget.progress <= LATEST
        if is_time and self._allowance(budget) >= FEWEST_STEPS and has_stalled([y for *_, y in run.curve.points]):
            self.stage = "due" if all(self.team.gather(is_mappable(rollout, self.policy.spaces))) else "done"

    def _allowance(self, budget: Budget) -> int:
        """The scouts' share of the whole run, whose length follows from how far its schedules have come."""
        return min(round(self.settings.scouting * budget.spent / max(budget.progress, EARLIEST)), MOST_STEPS)

    def _search(self, collector: Collector, budget: Budget, recent: Sequence[float]) -> None:
        policy, team = self.policy, self.team
        if self.search is None:
            seed = training_seed(self.seed, team.rank, budget.spent)
            bar = max(recent) + pstdev(recent)
            self.search = Search(collector, policy.head, seed, bar, self._allowance(budget) // team.size)
            if not all(team.gather(is_repeatable(collector, policy, seed, self.search.length))):
                self.stage, self.search = "done", None
                return
        search = self.search
        search.run(collector, budget.remaining // team.size)
        if not all(team.gather(search.is_over)):
            return
        self.stage, self.search = "done", None
        if finds := team.pool(search.finds):
            self._teach(Lesson.of(finds, search.bar), search, collector, recent)

    def _teach(self, lesson: Lesson, search: Search, collector: Collector, recent: Sequence[float]) -> None:
        """Only if the best find's actions, or a clone of the finds, do as well on other seeds as the policy does."""
        team = self.team
        pupil = copy.deepcopy(self.policy)
        pupil.observe(search.observed(), team)  # Or places far from the usual ones would be clipped alike.
        lesson.introduce(pupil, self.settings.initial_std, team)
        least_return = fmean(recent) - 2 * pstdev(recent) / math.sqrt(len(recent))

        def holds_up(plan: Tensor) -> bool:
            steps = int(TESTING_SHARE * search.allowance)
            returns = returns_elsewhere(collector, plan, pupil, search.seed, search.length, steps)
            return fmean(team.pool(returns)) >= least_return

        if holds_up(lesson.plan) or holds_up(lesson.plan[:0]):
            self.policy.load_state_dict(pupil.state_dict())
            self.lesson = lesson

    def metrics(self) -> dict[str, float]:
        return {"scouted_return": self.lesson.reward} if self.lesson else {}

    def state_dict(self) -> dict[str, Any]:
        return {"stage": self.stage, "lesson": self.lesson and dict(vars(self.lesson))}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.stage = str(state["stage"])
        self.lesson = state["lesson"] and Lesson(**state["lesson"])
