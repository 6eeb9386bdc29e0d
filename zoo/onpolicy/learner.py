"""PPO for an actor and a critic."""

from dataclasses import replace
from typing import Any

from torch import Tensor

from zoo.base.team import Team
from zoo.nn.layers import full_precision, mixed_precision
from zoo.nn.products import quick_products
from zoo.nn.soap import OPTIMISERS
from zoo.onpolicy.critic import CriticUpdate, value_losses, value_metrics, with_standardised_targets
from zoo.onpolicy.policy import ActorCritic
from zoo.onpolicy.ppo import BatchT, PPOUpdate, Prediction
from zoo.onpolicy.settings import OnPolicySettings
from zoo.spaces.masks import MASK


class ActorCriticLearner(PPOUpdate[BatchT]):
    settings: OnPolicySettings

    def __init__(self, policy: ActorCritic, settings: OnPolicySettings, team: Team) -> None:
        kind = OPTIMISERS[settings.optimiser]
        optimiser = kind(policy.actor_parameters(), settings.max_grad_norm, team, settings.weight_decay)
        super().__init__(policy.head, optimiser, settings, team)
        self.policy = policy
        has_own_critic = policy.critic and not settings.shared_trunk
        self.critic_update = CriticUpdate(policy, settings, team) if has_own_critic else None

    def predict(self, minibatch: BatchT) -> Prediction:
        with mixed_precision(self.team.device, self.settings.precision):
            features = self.policy.actor.features(minibatch.inputs, minibatch.memory)
            outputs = self.policy.outputs(features, self.condition_of(minibatch), minibatch.inputs.get(MASK))
        return Prediction(outputs, self.shared_value_loss(features, minibatch))

    def condition_of(self, minibatch: BatchT) -> Tensor | None:
        """What the actor reads beside each step's observation."""
        return None

    def shared_value_loss(self, features: Tensor, minibatch: BatchT) -> Tensor | None:
        """With a shared trunk, the critic's loss on the actor's features."""
        critic, settings = self.policy.critic, self.settings
        if not (critic and settings.shared_trunk):
            return None
        with mixed_precision(self.team.device, settings.precision):
            outputs = full_precision(critic(features, minibatch.conditions))
        return settings.value_weight * value_losses(outputs, minibatch, self.policy, settings).mean(-1)

    def learn(self, batch: BatchT, progress: float, portion: float = 1) -> dict[str, float]:
        """Update the actor and the critic on one batch, and give metrics."""
        actor_batch = batch.with_inputs([*self.policy.actor.input_keys, MASK])
        if self.settings.shared_trunk:
            actor_batch = with_standardised_targets(actor_batch, self.policy, self.settings, self.team)
        else:
            actor_batch = replace(actor_batch, values=None, returns=None, conditions=None)
        with quick_products(self.policy, self.settings.minibatch):
            metrics = self.update(actor_batch, progress, portion)
            if self.critic_update:
                self.critic_update.update(batch, progress, portion)
        return metrics | (value_metrics(batch) if self.policy.critic else {})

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
