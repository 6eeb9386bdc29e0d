from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from zoo.agent import Budget
from zoo.nn.gradients import Rates, stop_gradient, with_the_rest
from zoo.nn.heads import squashed_gaussian
from zoo.nn.layers import PolyakAverage
from zoo.nn.optimiser import BETAS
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
        policy, settings = self.policy, self.settings
        self.explore = self.accelerated("exploring", partial(policy, deterministic=False))
        self.averages = []
        if policy.slow_critics:
            self.averages = [PolyakAverage(policy.slow_critics, policy.critics, settings.target_decay)]
        acting = [*policy.body.parameters(), *policy.output.parameters(), policy.log_temperature]
        weights = {
            "critic": [*policy.critics.parameters(), *policy.encoder.parameters()],
            "actor": with_the_rest(acting, policy, but=[policy.critics, policy.encoder, policy.slow_critics]),
        }
        betas = CROSSQ_BETAS if settings.crossq else BETAS
        kind = OPTIMISERS[settings.optimiser]
        self.optimisers = {name: kind(own, team=self.team, betas=betas) for name, own in weights.items()}

    def explorer(self, budget: Budget) -> Actor:
        def at_random(inputs: Tensors, memory: Tensors) -> Decision:
            return Decision(self.policy(inputs, memory).actions.uniform_(-1, 1), memory, {})

        return at_random if self.is_warming_up(budget) else self.explore

    def learn(self, updates: int, rate: float) -> Tensors:
        settings = self.settings
        metrics: Tensors = {}
        for update, batch in enumerate(self.transitions(updates, settings.n_step, self.policy.encoder)):
            rates = {"critic": rate, "actor": rate} if update % settings.actor_every == 0 else {"critic": rate}
            metrics |= self.accelerated_step(batch, rates)
        for statistics in self.policy.critics.buffers():  # Each process has seen its own minibatches.
            statistics.copy_(self.team.mean(statistics))
        return metrics

    def gradient_step(self, batch: Transitions, rates: Rates) -> Tensors:
        """A step of the critics alone gives no metrics, so nothing in it depends on the actor's loss."""
        metrics = super().gradient_step(batch, rates)
        return metrics if "actor" in rates else {}

    def loss(self, batch: Transitions, metrics: Tensors) -> Tensor:
        """The one number that learning minimises: the critics', the actor's and the temperature's losses together.

        Override it for a variant. Its gradient trains every weight of `self.policy` that is neither frozen nor in the
        target critics. Each of the three terms reaches only its own weights, and `stop_gradient` does that for yours.

        Args:
            batch: A minibatch of replayed transitions. `self.policy(batch.now, {}).actions` are the greedy actions.
            metrics: Tensors that are put here are logged. Afterwards it holds `critic_loss`, `value` and `entropy`,
                which still have their gradients.
        """
        policy = self.policy
        states = policy.encoder(batch.now)
        temperature = policy.log_temperature.detach().exp()
        critic_loss = self._critic_loss(states, batch, temperature)

        states = states.detach()  # Only the critics train an encoder that has weights (arXiv 1910.01741).
        actions, log_probs = squashed_gaussian(policy.outputs(states))
        with stop_gradient(policy.critics):
            value = policy.critics(states, actions).amin(0).mean()
        entropy = -log_probs.mean()
        actor_loss = -value - temperature * entropy

        surplus = entropy.detach() - self.settings.target_entropy * policy.width
        if cloning := batch.cloning:
            # As in TD3+BC (arXiv 2106.06860), a squared error of 1 costs about as much as the whole value.
            with stop_gradient(policy.encoder):
                actor_loss = actor_loss + cloning.batch.typical_return * cloning.loss(policy)
            surplus = surplus.clamp(min=0)  # Cloning holds the entropy down, and the temperature would rise for ever.
        temperature_loss = policy.log_temperature * surplus

        metrics |= {"critic_loss": critic_loss, "value": value, "entropy": entropy, "temperature": temperature}
        return critic_loss + actor_loss + temperature_loss

    def _critic_loss(self, states: Tensor, batch: Transitions, temperature: Tensor) -> Tensor:
        policy = self.policy
        with torch.no_grad():
            next_states = policy.encoder(batch.following)
            next_actions, next_log_probs = squashed_gaussian(policy.outputs(next_states))
        if policy.slow_critics:
            values = policy.critics(states, batch.action)
            next_values = policy.slow_critics(next_states, next_actions)
        else:
            # CrossQ: one batch holds both, so that the policy's next actions are not strange to its statistics.
            all_states = torch.cat([states, next_states])
            all_actions = torch.cat([batch.action, next_actions])
            values, next_values = policy.critics(all_states, all_actions, by_batch=True).chunk(2, 1)
        targets = batch.reward + batch.discount * (next_values.detach().amin(0) - temperature * next_log_probs)
        return functional.mse_loss(values, targets.expand(2, -1))
