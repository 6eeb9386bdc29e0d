"""PPO for a separate actor and critic."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch

from zoo.base.team import Team
from zoo.nn.layers import mixed_precision
from zoo.nn.optimiser import FlatAdam
from zoo.onpolicy.batch import MAX_IMPORTANCE
from zoo.onpolicy.critic import CriticUpdate, value_metrics
from zoo.onpolicy.policy import ActorCritic
from zoo.onpolicy.ppo import BatchT, PPOUpdate, Prediction
from zoo.onpolicy.settings import OnPolicySettings
from zoo.spaces.masks import MASK


class ActorCriticLearner(PPOUpdate[BatchT]):
    """The two networks share no weights, so they may learn at the same time, with the same result as in turn."""

    settings: OnPolicySettings

    def __init__(self, policy: ActorCritic, settings: OnPolicySettings, team: Team) -> None:
        optimiser = FlatAdam(policy.actor_parameters(), settings.max_grad_norm, team, settings.weight_decay)
        super().__init__(policy.head, optimiser, settings, team)
        self.policy = policy
        self.critic_update = CriticUpdate(policy, settings, team) if policy.critic else None

    def predict(self, minibatch: BatchT) -> Prediction:
        with mixed_precision(self.team.device, self.settings.precision):
            features = self.policy.actor.features(minibatch.inputs, minibatch.memory)
            return Prediction(self.policy.outputs(features, None, minibatch.inputs.get(MASK)))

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
        actor_batch = batch.with_inputs([*self.policy.actor.input_keys, MASK])
        actor_batch = replace(actor_batch, values=None, returns=None, conditions=None)
        if not self.critic_update:
            return self.update(actor_batch, progress, _generator(seed))
        critic_generator = _generator(seed)
        for _ in range(self.settings.epochs):  # The critic takes the shuffles that come after the actor's.
            torch.randperm(len(batch), generator=critic_generator)
        with self.team.in_parallel(partial(self.critic_update.update, batch, progress, critic_generator)):
            metrics = self.update(actor_batch, progress, _generator(seed))
        return metrics | value_metrics(batch)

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
