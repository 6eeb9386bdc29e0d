from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from zoo.agent import Budget
from zoo.collect.collector import Collector
from zoo.nn.layers import PolyakAverage
from zoo.nn.products import quick_products
from zoo.nn.soap import OPTIMISERS
from zoo.offpolicy.transitions import TransitionAgent
from zoo.policy import Actor
from zoo_agents.dqn.policy import QPolicy, best
from zoo_agents.dqn.settings import DQNSettings

REHEARSAL_SCALE = 0.2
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
        kind = OPTIMISERS[self.settings.optimiser]
        self.optimiser = kind(self.policy.network.parameters(), self.settings.max_grad_norm, self.team)
        self.average = PolyakAverage(self.policy.slow_network, self.policy.network, self.settings.target_decay)

    def explorer(self, budget: Budget) -> Actor:
        if not self.is_warming_up(budget):
            fallen = 1 if self.origin else min(1, budget.progress / self.settings.exploration)
            # It never rises, even when a resumed run is given a larger total.
            self.exploration.epsilon = min(self.exploration.epsilon, 1 + fallen * (self.settings.final_epsilon - 1))
        return partial(self.policy.explore, epsilon=self.exploration.epsilon)

    def cycle(self, collector: Collector, budget: Budget) -> dict[str, Any]:
        return super().cycle(collector, budget) | {"epsilon": self.exploration.epsilon}

    def rehearsal_weight(self, typical_return: float) -> float:
        return (REHEARSAL_SCALE * typical_return) ** 2

    def learn(self, updates: int, rate: float) -> dict[str, Tensor]:
        settings, network, slow_network = self.settings, self.policy.network, self.policy.slow_network
        with quick_products(self.policy, settings.minibatch):
            for batch in self.transitions(updates, settings.n_step, network.encoder):
                with torch.no_grad():
                    next_values = slow_network(batch.following)
                    next_actions = best(network(batch.following) if settings.double else next_values, batch.following)
                    targets = torch.addcmul(batch.reward, batch.discount, next_values.gather(1, next_actions)[:, 0])
                values = network(batch.now).gather(1, batch.action.long()).squeeze(1)
                loss = functional.mse_loss(values, targets)
                norm = self.optimiser.minimise(self.with_rehearsal(loss), rate)
                self.average.step()
        return {"critic_loss": loss, "value": values.mean(), "grad_norm": norm}

    def learning_state(self) -> dict[str, Any]:
        return super().learning_state() | {"optimiser": self.optimiser, "exploration": self.exploration}
