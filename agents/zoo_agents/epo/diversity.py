"""A reward for transitions that tell a gene from the others."""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from zoo.base.team import Team
from zoo.nn.layers import overwrite_unfrozen
from zoo.nn.optimiser import FlatAdam
from zoo.onpolicy.advantages import Features
from zoo_agents.epo.batch import GeneBatch
from zoo_agents.epo.policy import Discriminator
from zoo_agents.epo.settings import EPOSettings

DISCRIMINATOR_RATE = 3e-3
DISCRIMINATOR_STEPS = 8


class Diversity:
    def __init__(self, discriminator: Discriminator, settings: EPOSettings, team: Team) -> None:
        self.discriminator = discriminator
        self.settings = settings
        self.team = team
        self.optimiser = FlatAdam(discriminator.parameters(), 1.0, team)

    @torch.no_grad()
    def bonus(self, features: Features, genes: Tensor) -> Tensor:
        """ln q(gene | s, s') + ln P, which is 0 for a guess. Off until the discriminator has trained for a cycle."""
        if not self.optimiser.steps:
            return torch.zeros_like(genes, dtype=torch.float32)
        log_q = self.discriminator(features.now, features.next, genes)
        return self.settings.diversity * (log_q + math.log(self.settings.population))

    def update(self, batch: GeneBatch) -> dict[str, float]:
        """Train the discriminator to name the gene behind each transition."""
        steps = min(self.team.gather(min(DISCRIMINATOR_STEPS, len(batch))))
        for minibatch in replace(batch, inputs={}).minibatches(steps):
            log_q = self.discriminator(minibatch.actor_features, minibatch.next_actor_features, minibatch.genes)
            loss = -minibatch.mean(log_q)
            self.optimiser.minimise(loss, DISCRIMINATOR_RATE)
        return {"discriminator_loss": loss.item()}

    def start_over(self) -> None:
        """After the genes change, what it knew is about genes that are gone."""
        fresh = Discriminator(self.discriminator.feature_size, self.settings.population)
        overwrite_unfrozen(self.discriminator, fresh)
        self.optimiser.reset()

    def state_dict(self) -> dict[str, Any]:
        return self.optimiser.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.optimiser.load_state_dict(state)
