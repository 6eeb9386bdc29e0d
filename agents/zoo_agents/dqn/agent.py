from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from zoo.agent import Budget
from zoo.collect.collector import Collector
from zoo.collect.rollout import Rollout
from zoo.nn.gradients import with_the_rest
from zoo.nn.layers import PolyakAverage
from zoo.nn.soap import OPTIMISERS
from zoo.offpolicy.transitions import TransitionAgent, Transitions
from zoo.policy import Actor, Tensors
from zoo_agents.dqn.policy import QPolicy, best
from zoo_agents.dqn.settings import DQNSettings

CLONING_SCALE = 0.2
"""A nat of cloning weighs as much as an error in value of this share of a typical return."""


class Exploration:
    epsilon = 1.0

    def state_dict(self) -> dict[str, Any]:
        return {"epsilon": self.epsilon}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.epsilon = float(state["epsilon"])


class DQN(TransitionAgent[DQNSettings, QPolicy]):
    policy_class = QPolicy

    def prepare(self) -> None:
        super().prepare()
        self.exploration = Exploration()
        policy, settings = self.policy, self.settings
        self.explore = self.accelerated("exploring", policy.explore)
        self.averages = [PolyakAverage(policy.slow_network, policy.network, settings.target_decay)]
        weights = with_the_rest(policy.network.parameters(), policy, but=[policy.slow_network])
        self.optimisers = {"critic": OPTIMISERS[settings.optimiser](weights, settings.max_grad_norm, self.team)}

    def update_reward_unit(self, rollout: Rollout) -> float:
        """A network takes long to grow to large values, so the largest reward before learning counts as 1 at most."""
        unit = super().update_reward_unit(rollout)
        if self.reward_unit and not (self.origin or self.optimisers["critic"].steps):
            self.reward_unit = unit = max(unit, *self.team.gather(float(rollout.rewards.abs().max())))
        return unit

    def explorer(self, budget: Budget) -> Actor:
        if not self.is_warming_up(budget):
            fallen = 1 if self.origin else min(1, budget.progress / self.settings.exploration)
            # It never rises, even when a resumed run is given a larger total.
            self.exploration.epsilon = min(self.exploration.epsilon, 1 + fallen * (self.settings.final_epsilon - 1))
        return partial(self.explore, epsilon=float(self.exploration.epsilon))

    def cycle(self, collector: Collector, budget: Budget) -> dict[str, Any]:
        return super().cycle(collector, budget) | {"epsilon": self.exploration.epsilon}

    def learn(self, updates: int, rate: float) -> Tensors:
        for batch in self.transitions(updates, self.settings.n_step, self.policy.network.encoder):
            metrics = self.accelerated_step(batch, {"critic": rate})
        return metrics

    def loss(self, batch: Transitions, metrics: Tensors) -> Tensor:
        """The one number that learning minimises: the squared TD error. Override it for a variant.

        Its gradient trains every weight of `self.policy` that is neither frozen nor in the target network.

        Args:
            batch: A minibatch of replayed transitions. `self.policy.network(batch.now)` gives their Q-values.
            metrics: Tensors that are put here are logged. Afterwards it holds `critic_loss` and `value`, which still
                have their gradients.
        """
        network = self.policy.network
        with torch.no_grad():
            next_values = self.policy.slow_network(batch.following)
            next_actions = best(network(batch.following) if self.settings.double else next_values, batch.following)
            targets = batch.reward + batch.discount * next_values.gather(1, next_actions)[:, 0]
        values = network(batch.now).gather(1, batch.action.long())[:, 0]
        loss = functional.mse_loss(values, targets)
        metrics |= {"critic_loss": loss, "value": values.mean()}
        if cloning := batch.cloning:
            loss = loss + (CLONING_SCALE * cloning.batch.typical_return).square() * cloning.loss(self.policy)
        return loss

    def learning_state(self) -> dict[str, Any]:
        return super().learning_state() | {"exploration": self.exploration}
