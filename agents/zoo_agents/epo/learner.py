"""What EPO adds to the PPO update: each step's gene, graded entropy bonuses, and two optional losses."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from zoo.base.team import Team
from zoo.nn.layers import PolyakAverage, mixed_precision
from zoo.onpolicy.learner import ActorCriticLearner
from zoo.onpolicy.ppo import Prediction
from zoo.spaces.masks import MASK
from zoo_agents.epo.batch import GeneBatch
from zoo_agents.epo.policy import GenePolicy
from zoo_agents.epo.settings import EPOSettings

SLOW_COPY_DECAY = 0.99


def repulsion(genes: Tensor) -> Tensor:
    """mean exp(−‖φ_i − φ_j‖) over pairs of different genes."""
    if len(genes) < 2:
        return genes.new_zeros(())
    distances = functional.pdist(genes.cpu())  # MPS has no pdist.
    return (-distances).exp().mean().to(genes.device)


class GeneLearner(ActorCriticLearner[GeneBatch]):
    policy: GenePolicy
    settings: EPOSettings

    def __init__(self, policy: GenePolicy, settings: EPOSettings, team: Team) -> None:
        super().__init__(policy, settings, team)
        self.averages = []
        if predictor := policy.predictor:
            self.averages = [
                PolyakAverage(predictor.slow_body, policy.actor.body, SLOW_COPY_DECAY),
                PolyakAverage(predictor.slow_project, predictor.project, SLOW_COPY_DECAY),
            ]

    def learn(self, batch: GeneBatch, progress: float, portion: float = 1) -> dict[str, float]:
        if grade := self.settings.follower_entropy / max(1, self.settings.population - 1):
            scale = 1 if batch.entropy_scale is None else batch.entropy_scale
            batch = replace(batch, entropy_scale=scale * (1 + grade * batch.genes))
        # These have served their purpose, and shuffling them in every epoch would be slow.
        batch = replace(batch, rewards=None, actor_features=None, critic_features=None, next_critic_features=None)
        return super().learn(batch, progress, portion)

    def condition_of(self, minibatch: GeneBatch) -> Tensor:
        return torch.embedding(self.policy.genes, minibatch.genes)

    def predict(self, minibatch: GeneBatch) -> Prediction:
        policy, settings = self.policy, self.settings
        with mixed_precision(self.team.device, settings.precision):
            features = policy.actor.features(minibatch.inputs, minibatch.memory)
            genes = self.condition_of(minibatch)
            outputs = policy.outputs(features, genes, minibatch.inputs.get(MASK))

        extra_losses = []
        if settings.repulsion:
            extra_losses.append(settings.repulsion * repulsion(policy.genes))
        if policy.predictor:
            hidden = policy.actor.body(features, genes)
            actions = policy.head.features(minibatch.actions)
            errors = policy.predictor(hidden, actions, minibatch.next_actor_features, genes)
            extra_losses.append(settings.spr * minibatch.mean(errors * ~minibatch.terminated))
        auxiliary_loss = torch.stack(extra_losses).sum() if extra_losses else None
        return Prediction(outputs, self.shared_value_loss(features, minibatch), auxiliary_loss)

    def after_step(self) -> None:
        for average in self.averages:
            average.step()
        if self.policy.genes.requires_grad and self.settings.unit_genes:
            genes = self.policy.genes.detach()
            genes.copy_(functional.normalize(genes))
