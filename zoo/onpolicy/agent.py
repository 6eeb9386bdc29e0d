"""What on-policy agents do alike: gathering a cycle's experience within the budget."""

from typing import Any, TypeVar

from zoo.agent import Agent, Budget
from zoo.base.seeding import training_seed
from zoo.collect.collector import Collector
from zoo.collect.rollout import Rollout
from zoo.onpolicy.learner import Learner
from zoo.onpolicy.policy import ActorCritic
from zoo.onpolicy.settings import OnPolicySettings

SettingsT = TypeVar("SettingsT", bound=OnPolicySettings)
PolicyT = TypeVar("PolicyT", bound=ActorCritic)


class OnPolicyAgent(Agent[SettingsT, PolicyT]):
    policy_parts = ("encoder",)
    learner: Learner

    def gather(self, collector: Collector, budget: Budget, episodes: int, repeats: int = 1) -> Rollout:
        """A horizon or, with collection=episodes, that many episodes, each seed being played `repeats` times."""
        settings, policy = self.settings, self.policy
        if settings.normalise_observations and (glimpse := self.first_look(collector, budget, policy.explore)):
            policy.observe(glimpse.observed(), self.team)
        if settings.collection == "horizon":
            horizon = self.affordable(collector, budget, settings.horizon)
            return collector.collect(policy.explore, horizon, settings.chunk)
        first = training_seed(self.seed, self.team.rank, budget.spent)
        episodes = min(episodes, max(1, budget.remaining // repeats))
        seeds = [first + job // repeats for job in range(episodes * repeats)]
        return collector.collect_episodes(policy.explore, seeds, settings.chunk)

    def learning_state(self) -> dict[str, Any]:
        return {"learner": self.learner}
