import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from zoo.agent import Budget
from zoo.collect.collector import Collector
from zoo.collect.rollout import Rollout
from zoo.collect.timesteps import on_host
from zoo.nn.gradients import Rates, stop_gradient, with_the_rest
from zoo.nn.heads import one_hot, squashed_gaussian
from zoo.nn.layers import PolyakAverage
from zoo.nn.soap import OPTIMISERS
from zoo.offpolicy.replay import MEMORY
from zoo.offpolicy.transitions import PLACE, TransitionAgent, Transitions
from zoo.offpolicy.waiting import learning_meanwhile
from zoo.policy import FIRST, Actor, Decision, Tensors
from zoo.spaces.masks import MASK
from zoo_agents.xqc.categorical import projected
from zoo_agents.xqc.networks import Tower
from zoo_agents.xqc.policy import XQCPolicy
from zoo_agents.xqc.settings import XQCSettings

SUPPORT = "support"
"""In a batch from a log: whether each choice is supported, or the lowest and the highest Box actions that are."""
STRAYING_COST = 10.0
RANDOM_SHARE = 0.02
"""Of discrete choices in training."""


class Tally:
    """What the schedules need of the run so far."""

    def __init__(self) -> None:
        self.updates = 0
        self.owed = 0.0
        """A fraction of an update, left over from the last cycle."""
        self.longest_episode = 0

    def state_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.updates = int(state["updates"])
        self.owed = float(state["owed"])
        self.longest_episode = int(state["longest_episode"])


class Terms(NamedTuple):
    critic_loss: Tensor
    actor_loss: Tensor
    value: Tensor
    entropy: Tensor
    wanted_entropy: Tensor | float


class XQC(TransitionAgent[XQCSettings, XQCPolicy]):
    policy_class = XQCPolicy

    def prepare(self) -> None:
        super().prepare()
        self._returns = self._lengths = np.zeros(self._rows)
        self.explore = self.accelerated("exploring", self._explore)
        self.prepare_updates()

    def prepare_updates(self) -> None:
        """All that `update` needs, which has nothing to do with an environment."""
        policy, settings = self.policy, self.settings
        self.tally = Tally()
        self.accelerated_step = self.accelerated("learning", self.gradient_step)
        self.averages = [PolyakAverage(policy.slow_critics, policy.critics, settings.target_decay)]
        reading = [part for part in (policy.critics, policy.encoder, policy.core) if part]
        acting = [*policy.actor.parameters(), policy.log_temperature]
        weights = {
            "critic": [weight for part in reading for weight in part.parameters()],
            "actor": with_the_rest(acting, policy, but=[*reading, policy.slow_critics]),
        }
        self.optimisers = {name: OPTIMISERS[settings.optimiser](own, team=self.team) for name, own in weights.items()}

    def learning_state(self) -> dict[str, Any]:
        return super().learning_state() | {"tally": self.tally}

    @property
    def gamma(self) -> float:
        return self.settings.gamma_for(self.tally.longest_episode)

    def _explore(self, inputs: Tensors, memory: Tensors) -> Decision:
        """The temperature holds only the mean entropy, so in some states a choice would never be tried again."""
        decision = self.policy(inputs, memory, deterministic=False)
        if not (choices := self.policy.choices):
            return decision
        draws = torch.rand(len(decision.actions), 1 + choices, device=decision.actions.device)
        any_choice = self.policy.restricted(draws[:, 1:], inputs.get(MASK)).argmax(-1, keepdim=True).float()
        return decision._replace(actions=torch.where(draws[:, :1] < RANDOM_SHARE, any_choice, decision.actions))

    def explorer(self, budget: Budget) -> Actor:
        def at_random(inputs: Tensors, memory: Tensors) -> Decision:
            decision = self.policy(inputs, memory)
            return decision._replace(actions=decision.actions.uniform_(-1, 1))

        # A new policy's choices are uniform already.
        return at_random if self.is_warming_up(budget) and not self.policy.choices else self.explore

    def cycle(self, collector: Collector, budget: Budget) -> dict[str, Any]:
        """It learns between the steps of the environment and, if those are slow, during them."""
        horizon = self.affordable(collector, budget, self.settings.horizon)
        if self.replay.columns and not self.is_too_early(budget):
            steps = horizon * collector.batch.size * collector.repeat
            self.tally.owed += steps * self.settings.updates_for(
                budget.total // self.team.size, bool(self.policy.choices)
            )
        updates = int(self.tally.owed)
        self.tally.owed -= updates
        rate = self.rate(budget)
        metrics: Tensors = {}
        with learning_meanwhile(collector, self._updates(updates, rate, metrics), updates / horizon, self.env_spec):
            rollout = self.collect_rollout(collector, budget)
        self.remember(rollout, budget)
        self._follow_returns(rollout)
        for statistics in self.policy.critics.buffers() if self.team.size > 1 else ():
            statistics.copy_(self.team.mean(statistics))
        numbers = {name: value.item() for name, value in metrics.items()}
        return numbers | {"learning_rate": rate, "updates": updates, "gamma": self.gamma}

    def _follow_returns(self, rollout: Rollout) -> None:
        """Widen the atoms to the discounted sums of rewards that episodes reach, and note the longest episode."""
        if rollout.restarted:
            self._returns = self._lengths = np.zeros(self._rows)
        largest, longest = 0.0, self.tally.longest_episode
        rewards = on_host(rollout.rewards.sum(-1)) / (self.reward_unit or 1)
        flags = map(on_host, (rollout.valid, rollout.ended, rollout.terminated))
        for reward, valid, ended, terminated in zip(rewards, *flags, strict=True):
            returns = self.gamma * self._returns + reward * valid
            lengths = self._lengths + valid
            # A value looks past a time limit, as if the episode were played again and again.
            beyond = (ended & ~terminated & (self.gamma < 1)) * self.gamma ** lengths.clip(1)
            largest = max(largest, np.abs(returns / (1 - beyond)).max())
            longest = max(longest, int(lengths.max()))
            self._returns, self._lengths = returns * ~ended, lengths * ~ended
        all_largest, all_longest = zip(*self.team.gather((float(largest), longest)), strict=True)
        self.policy.expect_returns(torch.tensor(all_largest))
        self.tally.longest_episode = max(all_longest)

    def _updates(self, count: int, rate: float, metrics: Tensors) -> Iterator[None]:
        """Takes a gradient step for each item."""
        policy, settings = self.policy, self.settings
        sequence_length = settings.sequence_length if policy.core else 0
        for batch in self.transitions(count, settings.n_step, policy.encoder, sequence_length):
            metrics |= self.update(batch, rate)
            yield

    def update(self, batch: Transitions, rate: float) -> Tensors:
        has_actor = self.tally.updates % self.settings.actor_every == 0
        self.tally.updates += 1
        return self.accelerated_step(batch, {"critic": rate, "actor": rate} if has_actor else {"critic": rate})

    def learn(self, updates: int, rate: float) -> Tensors:
        metrics: Tensors = {}
        list(self._updates(updates, rate, metrics))
        return metrics

    def gradient_step(self, batch: Transitions, rates: Rates) -> Tensors:
        """A step of the critics alone gives no metrics, so nothing in it depends on the actor's loss."""
        metrics = super().gradient_step(batch, rates)
        trained = [*self.policy.critics.towers, *([self.policy.actor] if "actor" in rates else [])]
        for tower in trained:
            if isinstance(tower, Tower):
                tower.normalise_weights()
        return metrics if "actor" in rates else {}

    def loss(self, batch: Transitions, metrics: Tensors) -> Tensor:
        """The one number that learning minimises: the critics', the actor's and the temperature's losses together.

        Override it for a variant. Its gradient trains every weight of `self.policy` that is neither frozen nor in the
        target critics. Each of the three terms reaches only its own weights.

        Args:
            batch: A minibatch of replayed transitions. `self.states(batch)` reads it, also with memory.
            metrics: Tensors that are put here are logged. Afterwards it holds `critic_loss`, `value` and `entropy`.
        """
        policy = self.policy
        temperature = policy.log_temperature.detach().exp()
        terms_of = self._discrete_terms if policy.choices else self._continuous_terms
        critic_loss, actor_loss, value, entropy, wanted_entropy = terms_of(batch, *self.states(batch), temperature)

        surplus = entropy.detach() - wanted_entropy
        if cloning := batch.cloning:
            with stop_gradient(policy.encoder):
                actor_loss = actor_loss + cloning.batch.typical_return / policy.return_scale * cloning.loss(policy)
            surplus = surplus.clamp(min=0)  # Cloning holds the entropy down, and the temperature would rise for ever.
        value = value * policy.return_scale
        metrics |= {"critic_loss": critic_loss, "value": value, "entropy": entropy, "temperature": temperature}
        return critic_loss + actor_loss + policy.log_temperature * surplus

    def states(self, batch: Transitions) -> tuple[Tensor, Tensor]:
        """What the networks read before and after each transition. Only the first has a gradient."""
        policy = self.policy
        if policy.core is None:
            with torch.no_grad():
                next_states = policy.encoder(batch.following)
            return policy.encoder(batch.now), next_states
        states = policy.read(batch.now, batch.now[FIRST], {MEMORY: batch.now[MEMORY]})[0].flatten(0, 1)
        now, following = (
            states.gather(0, one[PLACE].expand(-1, states.shape[1])) for one in (batch.now, batch.following)
        )
        return now, following.detach()

    def _logits(
        self, batch: Transitions, states: Tensor, next_states: Tensor, next_actions: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The critics' now, and the targets' afterwards. One batch holds both, so that they share its statistics."""
        policy = self.policy
        all_states = torch.cat([states, next_states])
        inputs = policy.critic_inputs(all_states, torch.cat([batch.action, next_actions]))
        with torch.no_grad():
            next_logits = policy.slow_critics(inputs, all_states, True, slice(len(states), None))
        return policy.critics(inputs, all_states, True, slice(len(states))), next_logits

    def _critic_loss(self, batch: Transitions, logits: Tensor, next_probabilities: Tensor, bonus: Tensor) -> Tensor:
        rewards = batch.reward / self.policy.return_scale + batch.discount * bonus
        targets = projected(next_probabilities, rewards[:, None] + batch.discount[:, None] * self.policy.atoms)
        return -(targets * logits.log_softmax(-1)).sum() / len(targets)

    def _continuous_terms(self, batch: Transitions, states: Tensor, next_states: Tensor, temperature: Tensor) -> Terms:
        policy, pessimism = self.policy, self.settings.pessimism
        with torch.no_grad():
            next_actions, next_log_probs = squashed_gaussian(policy.outputs(next_states, None))
        logits, next_logits = self._logits(batch, states, next_states, next_actions)
        first_value, second_value = policy.values(next_logits)
        first, second = next_logits.softmax(-1)
        trust_in_first = 0.5 + pessimism * ((first_value < second_value).float() - 0.5)
        next_probabilities = second.lerp(first, trust_in_first[:, None])
        critic_loss = self._critic_loss(batch, logits, next_probabilities, -temperature * next_log_probs)

        states = states.detach()  # Only the critics train an encoder that has weights (arXiv 1910.01741).
        actions, log_probs = squashed_gaussian(policy.outputs(states, None))
        with stop_gradient(policy.critics):
            values = policy.values(policy.critics(policy.critic_inputs(states, actions), states))
        value = values.mean().lerp(torch.minimum(*values).mean(), pessimism)
        entropy = -log_probs.mean()
        wanted_entropy = policy.width * math.log(self.settings.exploration * math.sqrt(2 * math.pi * math.e))
        actor_loss = -value - temperature * entropy
        if SUPPORT in batch.now:
            lowest, highest = batch.now[SUPPORT].chunk(2, -1)
            straying = (lowest - actions).relu() + (actions - highest).relu()
            actor_loss = actor_loss + STRAYING_COST * straying.square().mean()
        return Terms(critic_loss, actor_loss, value, entropy, wanted_entropy)

    def _discrete_terms(self, batch: Transitions, states: Tensor, next_states: Tensor, temperature: Tensor) -> Terms:
        """Every choice has its value, so means over the policy are exact."""
        policy = self.policy
        with torch.no_grad():
            next_odds = policy.outputs(next_states, batch.following.get(MASK)).softmax(-1)
        logits, next_logits = self._logits(batch, states, next_states, batch.action)
        taken = (logits * one_hot(batch.action, policy.choices)[..., None]).sum(1)
        next_probabilities = (next_odds[..., None] * next_logits.softmax(-1)).sum(1)
        critic_loss = self._critic_loss(batch, taken, next_probabilities, torch.zeros_like(temperature))

        mask = batch.now.get(MASK)
        values = policy.values(logits.detach())
        log_probs = policy.outputs(states.detach(), mask).log_softmax(-1)
        odds = log_probs.exp()
        value = (odds * values).sum(-1).mean()
        entropy = -(odds * log_probs).sum(-1).mean()
        # Unlike the usual loss, the cross-entropy still has a gradient for a choice that the actor has given up.
        wanted_odds = policy.restricted(policy.restricted(values / temperature, batch.now.get(SUPPORT)), mask).softmax(
            -1
        )
        actor_loss = -(wanted_odds * log_probs).sum(-1).mean()
        uniform_entropy = math.log(policy.choices) if mask is None else mask.float().sum(-1).clamp(min=1).log().mean()
        return Terms(critic_loss, actor_loss, value, entropy, self.settings.exploration * uniform_entropy)
