"""When a run searches, and for how long it imitates what was found."""

import copy
import math
from collections.abc import Sequence
from statistics import fmean, pstdev
from typing import Any

from torch import Tensor

from zoo.agent import Budget
from zoo.base.seeding import training_seed
from zoo.collect.collector import Collector
from zoo.collect.rollout import Rollout
from zoo.exploration.go_explore.checks import is_repeatable, returns_elsewhere
from zoo.exploration.go_explore.search import Search, has_small_observations, is_mappable
from zoo.exploration.go_explore.self_imitation import SelfImitation, end_backward_curriculum
from zoo.onpolicy.agent import ActorCriticAgent
from zoo.onpolicy.aid import Aid

EARLIEST = 0.2
LATEST = 0.7
"""The share of the run after which a policy would have too little time to learn from a search."""
END_OF_IMITATION = 0.85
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


def suits(agent: ActorCriticAgent[Any, Any]) -> bool:
    has_own_copies = not (agent.task.one_copy or agent.task.source.is_vector or agent.env_spec.has_opponent)
    return has_own_copies and has_small_observations(agent.spaces)


class GoExplore(Aid):
    """A search that finds nothing of use is made again, on another seed, while its share of the run lasts."""

    def __init__(self, agent: ActorCriticAgent[Any, Any]) -> None:
        super().__init__(agent)
        self.policy = agent.policy
        self.settings = agent.settings
        self.team = agent.team
        self.stage = "waiting"
        """Then "due", and then "done"."""
        self.searched_steps = 0
        self.search: Search | None = None
        """While it is under way, which may be over several calls of `train`. A checkpoint does not keep it."""
        self.imitation: SelfImitation | None = None
        self._imitated_at = -math.inf

    def before_rollout(self, collector: Collector, budget: Budget) -> None:
        recent = self.agent.history.recent_returns
        if self.stage == "due":
            self._search(collector, budget, recent)
        if not self.imitation:
            return
        if budget.progress >= END_OF_IMITATION or self.imitation.is_mastered(recent):
            end_backward_curriculum(collector)
            return
        if budget.spent - self._imitated_at < self.settings.cycle_steps / 2:  # The budget cut the last cycle short.
            return
        self._imitated_at = budget.spent
        self.imitation.imitate(self.policy, self.settings, self.team)
        if self.settings.collection == "horizon":
            self.imitation.start_backward_curriculum(collector, self.policy)

    def after_rollout(self, collector: Collector, rollout: Rollout, budget: Budget) -> None:
        is_time = self.stage == "waiting" and EARLIEST <= budget.progress <= LATEST
        returns = [point[-1] for point in self.agent.curve.points]
        if is_time and self._allowance(budget) >= FEWEST_STEPS and has_stalled(returns):
            self.stage = "due" if all(self.team.gather(is_mappable(rollout, self.policy.spaces))) else "done"

    def _allowance(self, budget: Budget) -> int:
        """What is left of its share of the whole run, whose length follows from how far the schedules have come."""
        share = round(self.settings.scouting * budget.spent / max(budget.progress, EARLIEST))
        return min(share - self.searched_steps, MOST_STEPS)

    def _search(self, collector: Collector, budget: Budget, recent: Sequence[float]) -> None:
        policy, team = self.policy, self.team
        if self.search is None:
            seed = training_seed(self.agent.seed, team.rank, budget.spent)
            bar = max(recent) + pstdev(recent)
            self.search = Search(collector, policy.head, seed, bar, self._allowance(budget) // team.size)
            if not all(team.gather(is_repeatable(collector, policy, seed, self.search.length))):
                self.stage, self.search = "done", None
                return
        search = self.search
        search.run(collector, budget.remaining // team.size)
        if not all(team.gather(search.is_over)):
            return
        self.search = None
        self.searched_steps += sum(team.gather(search.steps))
        if finds := team.pool(search.finds):
            self._imitate_if_general(SelfImitation.of(finds, search.bar), search, collector, recent)
        may_try_again = not self.imitation and self._allowance(budget) >= search.allowance * team.size
        self.stage = "waiting" if may_try_again else "done"

    def _imitate_if_general(
        self, imitation: SelfImitation, search: Search, collector: Collector, recent: Sequence[float]
    ) -> None:
        """Only if the best find's actions, or a clone of the finds, do as well on other seeds as the policy does."""
        team = self.team
        candidate = copy.deepcopy(self.policy)
        candidate.observe(search.observed(), team)  # Or places far from the usual ones would be clipped alike.
        imitation.pretrain(candidate, self.settings, team)
        least_return = fmean(recent) - 2 * pstdev(recent) / math.sqrt(len(recent))

        def holds_up(plan: Tensor) -> bool:
            steps = int(TESTING_SHARE * search.allowance)
            returns = returns_elsewhere(collector, plan, candidate, search.seed, search.length, steps)
            return fmean(team.pool(returns)) >= least_return

        if holds_up(imitation.plan) or holds_up(imitation.plan[:0]):
            self.policy.load_state_dict(candidate.state_dict())
            self.imitation = imitation

    def after_update(self, budget: Budget) -> dict[str, float]:
        return {"scouted_return": self.imitation.reward} if self.imitation else {}

    def state_dict(self) -> dict[str, Any]:
        lesson = self.imitation and dict(vars(self.imitation))
        return {"stage": self.stage, "searched_steps": self.searched_steps, "lesson": lesson}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.stage = str(state["stage"])
        self.searched_steps = int(state.get("searched_steps", 0))  # Formats 1 and 2 searched once.
        self.imitation = state["lesson"] and SelfImitation(**state["lesson"])
