from typing import Any

from zoo.agent import Budget
from zoo.collect.collector import Collector
from zoo.onpolicy.agent import OnPolicyAgent
from zoo.onpolicy.learner import Learner
from zoo.onpolicy.policy import ActorCritic
from zoo_agents.ppo.settings import PPOSettings


class PPO(OnPolicyAgent[PPOSettings, ActorCritic]):
    policy_class = ActorCritic

    def prepare(self) -> None:
        self.learner = Learner(self.policy, self.settings, self.team)

    def cycle(self, collector: Collector, budget: Budget) -> dict[str, Any]:
        rollout = self.gather(collector, budget, self.settings.episodes * collector.batch.size)
        samples = self.learner.appraise(rollout, self.learner.shaped(rollout.rewards))
        metrics = self.learner.update(samples, budget.progress)
        self.policy.observe(rollout.observed(), self.team)  # Last, so that learning saw what acting saw.
        return metrics
