import copy
import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from zoo.nn.encoders import EncoderFactory
from zoo.nn.layers import MLP, is_measuring, linear, normal
from zoo.onpolicy.policy import ActorCritic, Tower
from zoo.policy import JOB, Decision, Tensors
from zoo.spaces.spaces import Spaces
from zoo_agents.epo.settings import EPOSettings

GENE = "gene"
"""The column of a sample table that holds the index of each sample's gene."""
AUXILIARY_WIDTH = 64


class Discriminator(nn.Module):
    """q(gene | s, s'), from the actor's trunk at both states."""

    def __init__(self, trunk_size: int, population: int) -> None:
        super().__init__()
        self.trunk_size = trunk_size
        self.body = MLP(2 * trunk_size, [AUXILIARY_WIDTH, AUXILIARY_WIDTH], "relu")
        self.output = linear(AUXILIARY_WIDTH, population, 0.01)

    def forward(self, now: Tensor, following: Tensor, genes: Tensor) -> Tensor:
        """ln q of the given genes."""
        logits = self.output(self.body(torch.cat([now, following], -1)))
        return logits.log_softmax(-1).gather(-1, genes[..., None])[..., 0]


class SelfPredictor(nn.Module):
    """SPR (arXiv 2007.05929): the actor's last hidden layer must predict what slow copies make of the next state."""

    def __init__(self, actor: Tower, action_width: int) -> None:
        super().__init__()
        size = actor.body.size
        self.embed_action = MLP(action_width, [AUXILIARY_WIDTH], "relu")
        self.transition = nn.Sequential(MLP(size + AUXILIARY_WIDTH, [size], "relu"), linear(size, size, 0.1))
        self.project = linear(size, AUXILIARY_WIDTH, 1.0)
        self.slow_body = copy.deepcopy(actor.body).requires_grad_(False)
        self.slow_project = copy.deepcopy(self.project).requires_grad_(False)

    def forward(self, hidden: Tensor, actions: Tensor, next_trunk: Tensor, condition: Tensor) -> Tensor:
        """1 − cosine between prediction and target, for each sample."""
        predicted = self.project(hidden + self.transition(torch.cat([hidden, self.embed_action(actions)], -1)))
        with torch.no_grad():
            target = self.slow_project(self.slow_body(next_trunk, condition))
        return 1 - functional.cosine_similarity(predicted, target, dim=-1)


class GenePolicy(ActorCritic):
    member_noun = "gene"
    best: Tensor

    def __init__(self, spaces: Spaces, settings: EPOSettings, encoder: EncoderFactory | None = None) -> None:
        super().__init__(spaces, settings, encoder, settings.gene_size, film=settings.conditioning == "film")
        self.members, self.gene_spread = settings.population, settings.gene_spread
        genes = normal(settings.population, settings.gene_size)
        if not is_measuring():
            genes = functional.normalize(genes) if settings.unit_genes else genes / math.sqrt(settings.gene_size)
        self.genes = nn.Parameter(genes, requires_grad=settings.learn_genes)
        self.register_buffer("best", torch.zeros(1, dtype=torch.int64))
        trunk_size = self.actor.trunk_size
        self.gene_policies = (
            nn.Parameter(normal(settings.gene_size * self.head.size, trunk_size)) if settings.gene_spread else None
        )
        self.discriminator = Discriminator(trunk_size, settings.population) if settings.diversity else None
        self.predictor = SelfPredictor(self.actor, self.head.feature_size) if settings.spr else None

    @property
    def member(self) -> int:
        return int(self.best)

    def select(self, member: int) -> None:
        super().select(member)
        self.best.fill_(member)

    def gene_of(self, jobs: Tensor) -> Tensor:
        return jobs % self.members

    def condition(self, samples: Tensors) -> Tensor:
        return torch.embedding(self.genes, samples[GENE])

    def outputs(self, trunk: Tensor, condition: Tensor | None, mask: Tensor | None) -> Tensor:
        if self.gene_policies is None or condition is None:
            return super().outputs(trunk, condition, mask)
        # A fresh actor's outputs are near 0 for every gene, which would leave selection nothing to choose between.
        each = functional.linear(trunk, self.gene_policies).unflatten(-1, (condition.shape[-1], -1))
        own = (each * condition[..., None]).sum(-2) * (self.gene_spread / math.sqrt(trunk.shape[-1]))
        return self.head.restrict((self.actor(trunk, condition) + own).float(), mask)

    def forward(self, inputs: Tensors, memory: Tensors, deterministic: bool = True) -> Decision:
        rows = next(iter(inputs.values())).shape[0]
        gene = self.genes.index_select(0, self.best)
        return self.decide(inputs, memory, deterministic, gene if rows == 1 else gene.expand(rows, -1))

    def explore(self, inputs: Tensors, memory: Tensors) -> Decision:
        return self.decide(inputs, memory, False, torch.embedding(self.genes, self.gene_of(inputs[JOB])))

    def actor_parameters(self) -> list[nn.Parameter]:
        own = [self.genes, *([] if self.gene_policies is None else [self.gene_policies])]
        return [*super().actor_parameters(), *own, *(self.predictor.parameters() if self.predictor else ())]
