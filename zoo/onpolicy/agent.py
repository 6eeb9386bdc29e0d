"""What agents with a separate actor and critic do alike: collecting a cycle's rollout within the budget."""

from typing import Any, TypeVar

from torch import Tensor

from zoo.agent import Agent
from zoo.base.seeding import training_seed
from zoo.collect.collector import Collector
from zoo.collect.rollout import Rollout
from zoo.onpolicy.advantages import AdvantageEstimator
from zoo.onpolicy.curiosity import Exploration
from zoo.onpolicy.policy import ActorCritic
from zoo.onpolicy.settings import OnPolicySettings
from zoo.training.trainable import Budget

SettingsT = TypeVar("SettingsT", bound=OnPolicySettings)
PolicyT = TypeVar("PolicyT", bound=ActorCritic)


class OnPolicyAgent(Agent[SettingsT, PolicyT]):
    policy_parts = ("encoder",)

    def prepare(self) -> None:
        encoder = self.policy.actor.encoder
        self.estimator = AdvantageEstimator(self.policy, self.settings)
        is_curious = self.settings.curiosity and encoder.vector_size
        self.exploration = Exploration(encoder, self.seed, self.team) if is_curious else None

    def learning_state(self) -> dict[str, Any]:
        return {"exploration": self.exploration} if self.exploration else {}

    def curiosity(self, rollout: Rollout, budget: Budget) -> Tensor | None:
        """The weighted advantages of the exploration bonus, [T, N]. None once it has faded out."""
        weight = self.settings.curiosity * (1 - budget.progress / self.settings.curiosity_until)
        return weight * self.exploration.advantages(rollout) if self.exploration and weight > 0 else None

    def collect_rollout(self, collector: Collector, budget: Budget, episodes: int, repeats: int = 1) -> Rollout:
        """A horizon or, with collection=episodes, that many episodes, each seed being played `repeats` times."""
        settings, policy = self.settings, self.policy
        if settings.normalise_observations and (first_steps := self.first_look(collector, budget, policy.explore)):
            policy.observe(first_steps.observed(), self.team)
        if settings.collection == "horizon":
            horizon = self.affordable(collector, budget, settings.horizon)
            return collector.collect(policy.explore, horizon, settings.training_sequence, settings.jobs)
        first_seed = training_seed(self.seed, self.team.rank, budget.spent)
        episodes = min(episodes, max(1, budget.remaining // repeats))
        seeds = [first_seed + job // repeats for job in range(episodes * repeats)]
        return collector.collect_episodes(policy.explore, seeds, settings.training_sequence)

    def shaped_rewards(self, rollout: Rollout) -> Tensor:
        """The rewards that learning sees. A user who shapes them has chosen their scale."""
        settings = self.settings
        if (settings.reward_shift, settings.reward_scale, settings.reward_clip) == (0, 1, 0):
            return rollout.rewards / self.update_reward_unit(rollout)
        rewards = (rollout.rewards + settings.reward_shift) * settings.reward_scale
        return rewards.clamp(-settings.reward_clip, settings.reward_clip) if settings.reward_clip else rewards
