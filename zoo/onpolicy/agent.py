"""What on-policy agents do alike: gathering a cycle's experience within the budget."""

from typing import Any, TypeVar

from zoo.agent import Agent, Budget
from zoo.collector import Collector
from zoo.onpolicy.config import OnPolicySettings
from zoo.onpolicy.learner import Learner
from zoo.onpolicy.policy import ActorCritic
from zoo.rollout import Rollout
from zoo.seeding import training_seed

SettingsT = TypeVar("SettingsT", bound=OnPolicySettings)
PolicyT = TypeVar("PolicyT", bound=ActorCritic)

CALIBRATION_STEPS = 8


class OnPolicyAgent(Agent[SettingsT, PolicyT]):
    policy_parts = ("encoder",)
    learner: Learner

    def gather(self, collector: Collector, budget: Budget, episodes: int, repeats: int = 1) -> Rollout:
        """A horizon or, with collection=episodes, that many episodes, each seed being played `repeats` times."""
        settings, policy = self.settings, self.policy
        affordable = -(-budget.remaining // (collector.batch.size * self.team.size))
        if self.history.steps == 0 and self.origin is None and settings.normalise_observations:
            # Without a first look, the first update would learn from inputs of any size at all.
            glimpse = collector.collect(policy.explore, max(1, min(CALIBRATION_STEPS, affordable // 2)))
            policy.observe(glimpse.observed(), self.team)
            affordable -= len(glimpse.actions)
        if settings.collection == "horizon":
            horizon = max(1, min(settings.horizon, affordable))
            return collector.collect(policy.explore, horizon, settings.chunk, self.learner.unfinished)
        first = training_seed(self.seed, self.team.rank, budget.spent)
        seeds = [first + job // repeats for job in range(episodes * repeats)]
        return collector.collect_episodes(policy.explore, seeds, settings.chunk)

    def settle(self) -> None:
        self.learner.settle()

    def learning_state(self) -> dict[str, Any]:
        return {"learner": self.learner}
