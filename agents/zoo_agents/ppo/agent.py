from typing import Any

from zoo.agent import Budget
from zoo.collect.collector import Collector
from zoo.onpolicy.agent import OnPolicyAgent
from zoo.onpolicy.batch import Batch
from zoo.onpolicy.learner import ActorCriticLearner
from zoo.onpolicy.policy import ActorCritic
from zoo_agents.ppo.settings import PPOSettings


class PPO(OnPolicyAgent[PPOSettings, ActorCritic]):
    """The gradient steps are in zoo/onpolicy/ppo.py."""

    policy_class = ActorCritic

    def prepare(self) -> None:
        super().prepare()
        self.learner = ActorCriticLearner[Batch](self.policy, self.settings, self.team)

    def cycle(self, collector: Collector, budget: Budget) -> dict[str, Any]:
        settings = self.settings
        rollout = self.collect_rollout(collector, budget, settings.episodes * collector.batch.size)
        batch, _ = self.estimator.estimate(rollout, self.shaped_rewards(rollout))
        if share := self.curiosity_share(budget):
            batch = self.with_curiosity(batch, rollout, share)
        metrics = self.learn_from(batch.as_samples(settings.training_sequence), rollout, budget)
        self.keep_noise(budget)
        self.policy.observe(rollout.observed(), self.team)  # Last, so that learning saw what acting saw.
        return metrics

    def learning_state(self) -> dict[str, Any]:
        return super().learning_state() | {"learner": self.learner}
