from typing import Any

from zoo.agent import Budget
from zoo.collect.collector import Collector
from zoo.exploration import exploration_aids
from zoo.onpolicy.agent import ActorCriticAgent
from zoo.onpolicy.policy import ActorCritic
from zoo_agents.ppo.settings import PPOSettings


class PPO(ActorCriticAgent[PPOSettings, ActorCritic]):
    """For a variant, override `loss`. That and the steps of a cycle are in zoo/onpolicy/agent.py."""

    policy_class = ActorCritic

    def prepare(self) -> None:
        super().prepare()
        self.aids = exploration_aids(self)

    def cycle(self, collector: Collector, budget: Budget) -> dict[str, Any]:
        rollout = self.collect_rollout(collector, budget, self.settings.episodes * collector.batch.size)
        batch, _ = self.make_batch(rollout, self.shaped_rewards(rollout), budget)
        return self.learn(batch.as_samples(self.settings.training_sequence), rollout, budget)
