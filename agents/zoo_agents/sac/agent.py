from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from zoo.agent import Budget
from zoo.nn.heads import squashed_gaussian
from zoo.nn.layers import PolyakAverage
from zoo.nn.optimiser import BETAS
from zoo.nn.products import quick_products
from zoo.nn.soap import OPTIMISERS
from zoo.offpolicy.transitions import TransitionAgent, Transitions
from zoo.policy import Actor, Decision, Tensors
from zoo_agents.sac.policy import SoftPolicy
from zoo_agents.sac.settings import SACSettings

CROSSQ_BETAS = (0.5, 0.999)


class SAC(TransitionAgent[SACSettings, SoftPolicy]):
    policy_class = SoftPolicy

    def prepare(self) -> None:
        super().prepare()
        policy = self.policy
        acting = [*policy.body.parameters(), *policy.output.parameters(), policy.log_temperature]
        valuing = [*policy.critics.parameters(), *policy.encoder.parameters()]
        betas = CROSSQ_BETAS if self.settings.crossq else BETAS
        kind = OPTIMISERS[self.settings.optimiser]
        self.actor_optimiser = kind(acting, team=self.team, betas=betas)
        self.critic_optimiser = kind(valuing, team=self.team, betas=betas)
        slow_critics = policy.slow_critics
        self.average = slow_critics and PolyakAverage(slow_critics, policy.critics, self.settings.target_decay)

    def explorer(self, budget: Budget) -> Actor:
        def at_random(inputs: Tensors, memory: Tensors) -> Decision:
            return Decision(self.policy(inputs, memory).actions.uniform_(-1, 1), memory, {})

        return at_random if self.is_warming_up(budget) else partial(self.policy, deterministic=False)

    def rehearsal_weight(self, typical_return: float) -> float:
        """As in TD3+BC (arXiv 2106.06860), a squared error of 1 costs about as much as the whole value."""
        return typical_return

    def learn(self, updates: int, rate: float) -> dict[str, Tensor]:
        settings = self.settings
        metrics = {}
        with quick_products(self.policy, settings.minibatch):
            for update, batch in enumerate(self.transitions(updates, settings.n_step, self.policy.encoder)):
                states = self.policy.encoder(batch.now)
                metrics["critic_loss"] = self._update_critics(states, batch, rate)
                if update % settings.actor_every == 0:
                    # Only the critics train an encoder that has weights (arXiv 1910.01741).
                    metrics |= self._update_actor(states.detach(), rate)
        for statistics in self.policy.critics.buffers():  # Each process has seen its own minibatches.
            statistics.copy_(self.team.mean(statistics))
        return metrics

    @property
    def _temperature(self) -> Tensor:
        return self.policy.log_temperature.detach().exp()

    def _update_critics(self, states: Tensor, batch: Transitions, rate: float) -> Tensor:
        with torch.no_grad():
            next_states = self.policy.encoder(batch.following)
        loss = self.critic_loss(states, next_states, batch)
        self.critic_optimiser.minimise(loss, rate)
        if self.average:
            self.average.step()
        return loss

    def critic_loss(self, states: Tensor, next_states: Tensor, batch: Transitions) -> Tensor:
        policy = self.policy
        with torch.no_grad():
            next_actions, next_log_probs = squashed_gaussian(policy.outputs(next_states))
            entropy_cost = self._temperature * next_log_probs
        if policy.slow_critics:
            values = policy.critics(states, batch.action)
            next_values = policy.slow_critics(next_states, next_actions)
        else:
            # CrossQ: one batch holds both, so that the policy's next actions are not strange to its statistics.
            all_states = torch.cat([states, next_states])
            all_actions = torch.cat([batch.action, next_actions])
            values, next_values = policy.critics(all_states, all_actions, by_batch=True).chunk(2, 1)
        targets = torch.addcmul(batch.reward, batch.discount, next_values.detach().amin(0) - entropy_cost)
        return functional.mse_loss(values, targets.expand(2, -1))

    def _update_actor(self, states: Tensor, rate: float) -> dict[str, Tensor]:
        policy = self.policy
        temperature = self._temperature
        actions, log_probs = squashed_gaussian(policy.outputs(states))
        value = policy.critics(states, actions).min(0).values.mean()
        entropy = -log_probs.mean()
        loss = policy.log_temperature * self._surplus(entropy) - value - temperature * entropy
        self.actor_optimiser.minimise(self.with_rehearsal(loss), rate)
        return {"value": value, "entropy": entropy, "temperature": temperature}

    def _surplus(self, entropy: Tensor) -> Tensor:
        """The gradient for the temperature's logarithm."""
        surplus = entropy.detach() - self.settings.target_entropy * self.policy.width
        # Cloning holds the entropy down, and the temperature would rise without end.
        return surplus.clamp(min=0) if self.is_rehearsing else surplus

    def learning_state(self) -> dict[str, Any]:
        optimisers = {"actor_optimiser": self.actor_optimiser, "critic_optimiser": self.critic_optimiser}
        return super().learning_state() | optimisers
