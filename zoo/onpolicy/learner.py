"""PPO for an actor and a critic."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from zoo.base.team import Team
from zoo.nn.layers import full_precision, mixed_precision
from zoo.nn.products import quick_products
from zoo.nn.soap import OPTIMISERS
from zoo.onpolicy.batch import MAX_IMPORTANCE
from zoo.onpolicy.critic import CriticUpdate, value_losses, value_metrics, with_standardised_targets
from zoo.onpolicy.delegate import Delegate
from zoo.onpolicy.direct import DirectActor
from zoo.onpolicy.policy import ActorCritic
from zoo.onpolicy.ppo import BatchT, DirectGradients, PPOUpdate, Prediction
from zoo.onpolicy.settings import OnPolicySettings
from zoo.spaces.masks import MASK


class ActorCriticLearner(PPOUpdate[BatchT]):
    """Networks that share no weights may learn at the same time, with the same result as in turn."""

    settings: OnPolicySettings

    def __init__(self, policy: ActorCritic, settings: OnPolicySettings, team: Team) -> None:
        kind = OPTIMISERS[settings.optimiser]
        optimiser = kind(policy.actor_parameters(), settings.max_grad_norm, team, settings.weight_decay)
        super().__init__(policy.head, optimiser, settings, team)
        self.policy = policy
        has_own_critic = policy.critic and not settings.shared_trunk
        self.critic_update = CriticUpdate(policy, settings, team) if has_own_critic else None
        self._delegate: Delegate | None = None

    def predict(self, minibatch: BatchT) -> Prediction:
        with mixed_precision(self.team.device, self.settings.precision):
            features = self.policy.actor.features(minibatch.inputs, minibatch.memory)
            outputs = self.policy.outputs(features, self.condition_of(minibatch), minibatch.inputs.get(MASK))
        return Prediction(outputs, self.shared_value_loss(features, minibatch))

    def condition_of(self, minibatch: BatchT) -> Tensor | None:
        """What the actor reads beside each step's observation."""
        return None

    def direct_gradients(self) -> DirectGradients[BatchT] | None:
        """A subclass whose `predict` adds a loss on the actor's own weights must give None."""
        return DirectActor.if_possible(self.policy, self.optimiser, self.settings, self.condition_of)

    def shared_value_loss(self, features: Tensor, minibatch: BatchT) -> Tensor | None:
        """With a shared trunk, the critic's loss on the actor's features."""
        critic, settings = self.policy.critic, self.settings
        if not (critic and settings.shared_trunk):
            return None
        with mixed_precision(self.team.device, settings.precision):
            outputs = full_precision(critic(features, minibatch.conditions))
        return settings.value_weight * value_losses(outputs, minibatch, self.policy, settings).mean(-1)

    @torch.no_grad()
    def recentred(self, batch: BatchT) -> BatchT:
        """For a batch that older weights collected: clip around today's policy instead (arXiv 2110.00641).

        The ratio to the policy that acted is then the product of `importance` and the ratio that is clipped.
        """
        log_probs, _ = self.head.score(self.predict(batch).outputs, batch.actions)
        importance = (log_probs - batch.log_probs).exp().clamp(max=MAX_IMPORTANCE)
        if batch.importance is not None:
            importance = importance * batch.importance
        return replace(batch, log_probs=log_probs, importance=importance)

    def learn(self, batch: BatchT, progress: float, seed: int | None = None) -> dict[str, float]:
        """Update the actor and the critic on one batch, and give metrics."""
        seed = shuffling_seed() if seed is None else seed
        with quick_products(self.policy, self.settings.minibatch):
            return self._learn(batch, progress, seed)

    def _learn(self, batch: BatchT, progress: float, seed: int) -> dict[str, float]:
        actor_batch = batch.with_inputs([*self.policy.actor.input_keys, MASK])
        if self.settings.shared_trunk:
            joint_batch = with_standardised_targets(actor_batch, self.policy, self.settings, self.team)
            return self.update(joint_batch, progress, _generator(seed)) | value_metrics(batch)
        actor_batch = replace(actor_batch, values=None, returns=None, conditions=None)
        if not self.critic_update:
            return self.update(actor_batch, progress, _generator(seed))
        with self._critic_learning(self.critic_update, batch, progress, seed):
            return self.update(actor_batch, progress, _generator(seed)) | value_metrics(batch)

    @contextmanager
    def _critic_learning(self, update: CriticUpdate, batch: BatchT, progress: float, seed: int) -> Iterator[None]:
        """A thread shares Python's lock with the actor, so a second process is quicker once it is there."""
        if self._delegate and self._delegate.is_ready:
            finish = self._delegate.start(batch.with_inputs(update.critic.input_keys), progress, seed)
            yield
            finish()
        else:
            with self.team.in_parallel(partial(update.update, batch, progress, seed)):
                yield

    def delegate_critic(self, steps: int) -> Delegate | None:
        """For a run of that many steps. The caller closes it."""
        self._delegate = None
        if update := self.critic_update:
            self._delegate = Delegate(update.update, update.parts, self.team, steps)
        return self._delegate

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "actor_optimiser": self.optimiser.state_dict(),
            "critic_optimiser": self.critic_update and self.critic_update.optimiser.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.optimiser.load_state_dict(state["actor_optimiser"])
        if self.critic_update:
            self.critic_update.optimiser.load_state_dict(state["critic_optimiser"])


def shuffling_seed() -> int:
    return int(torch.randint(1 << 62, ()))


def _generator(seed: int) -> torch.Generator:
    return torch.Generator().manual_seed(seed)
