"""The PPO update for one transformer that holds the actor, the critic and the world model."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from zoo.base.team import Team
from zoo.nn.layers import PolyakAverage
from zoo.nn.soap import OPTIMISERS
from zoo.onpolicy.critic import value_metrics
from zoo.onpolicy.ppo import PPOUpdate, Prediction
from zoo.spaces.masks import MASK
from zoo_agents.wm_ppo.batch import WorldBatch
from zoo_agents.wm_ppo.optimiser import FlatAdoptAtan2
from zoo_agents.wm_ppo.policy import ACTOR, CRITIC, VECTOR, WorldModelPolicy
from zoo_agents.wm_ppo.settings import WorldModelSettings


class WorldModelLearner(PPOUpdate[WorldBatch]):
    settings: WorldModelSettings

    def __init__(self, policy: WorldModelPolicy, settings: WorldModelSettings, team: Team) -> None:
        evolved = getattr(policy.actor, settings.evolve_layer).weight if settings.evolve_every else None
        trained = [parameter for parameter in policy.parameters() if parameter is not evolved]
        if settings.optimiser in OPTIMISERS:
            optimiser = OPTIMISERS[settings.optimiser](trained, settings.max_grad_norm, team, settings.weight_decay)
        else:
            optimiser = FlatAdoptAtan2(trained, settings, team)
        super().__init__(policy.actor.head, optimiser, settings, team)
        self.policy = policy
        self.average = policy.averaged and PolyakAverage(policy.averaged, policy.actor, settings.averaging)

    def learn(self, batch: WorldBatch, progress: float, portion: float = 1) -> dict[str, float]:
        """Update the whole transformer on one batch, and give metrics."""
        moments = self.policy.returns
        moments.update(batch.where_valid(batch.returns), self.team)
        standardised = replace(batch, returns=moments.standardise(batch.returns))
        metrics = self.update(standardised, progress, portion)
        return metrics | value_metrics(batch) | world_metrics(batch)

    def predict(self, minibatch: WorldBatch) -> Prediction:
        policy = self.policy
        features = policy.actor.features(minibatch.inputs, minibatch.memory)
        # The same numbers, but only a share of the actor's and critic's gradient reaches the backbone.
        shared = torch.lerp(features.tokens.detach(), features.tokens, self.settings.gradient_fraction)

        actor_tokens, _ = policy.actor.stack(shared, minibatch.memory[ACTOR], features.mask)
        outputs = policy.actor.outputs(actor_tokens, minibatch.inputs.get(MASK))

        critic_tokens, _ = policy.critic(shared, minibatch.memory[CRITIC], features.mask)
        value_loss = policy.value_head.loss(policy.value_logits(critic_tokens), minibatch.returns)[..., 0]

        if not self.settings.world_loss:
            return Prediction(outputs, value_loss)
        world_loss = self.settings.world_loss * self._world_loss(features.tokens, minibatch)
        return Prediction(outputs, value_loss, minibatch.mean(world_loss))

    def _world_loss(self, tokens: Tensor, minibatch: WorldBatch) -> Tensor:
        """The negative log-likelihood of the next state and reward, and of how the episode ended."""
        forecast = self.policy.predict(tokens, minibatch.actions, minibatch.inputs[VECTOR])
        squared_error = (minibatch.next_vectors - forecast.mean).square()
        vector_loss = (squared_error * (-forecast.log_variance).exp() + forecast.log_variance).mean(-1) / 2
        ending_loss = functional.binary_cross_entropy_with_logits(forecast.endings, minibatch.endings, reduction="none")
        return vector_loss + ending_loss.sum(-1)

    def after_step(self) -> None:
        if self.average:
            self.average.step()


def world_metrics(batch: WorldBatch) -> dict[str, float]:
    """The squared error of the predicted next state, beside that of predicting no change."""
    if batch.next_vectors.shape[-1] == 1:  # The observations are only pictures, so only the reward is predicted.
        return {}

    def error_of(vectors: Tensor) -> float:
        return float(batch.mean((vectors - batch.next_vectors)[..., :-1].square()))

    return {"world_error": error_of(batch.predicted_vectors), "no_change_error": error_of(batch.inputs[VECTOR])}
