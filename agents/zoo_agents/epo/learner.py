"""What EPO adds to the shared learner: the master's borrowed samples, the actor's extra losses, and diversity."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from zoo.base.team import Team
from zoo.nn.layers import PolyakAverage
from zoo.nn.optimiser import FlatAdam
from zoo.onpolicy.learner import Learner
from zoo.onpolicy.samples import VALID, average, count, minibatches, take
from zoo.policy import Tensors
from zoo.returns import one_step_targets
from zoo.spaces.masks import MASK
from zoo_agents.epo.genetics import MASTER
from zoo_agents.epo.policy import GENE, Discriminator, GenePolicy
from zoo_agents.epo.settings import EPOSettings

MAX_IMPORTANCE = 5.0
"""One action that its follower found very unlikely must not outweigh a whole minibatch."""
SLOW_COPY_DECAY = 0.99
DISCRIMINATOR_RATE = 3e-3
DISCRIMINATOR_STEPS = 8


def repulsion(genes: Tensor) -> Tensor:
    """mean exp(−‖φ_i − φ_j‖) over pairs of different genes."""
    return (-functional.pdist(genes)).exp().mean() if len(genes) > 1 else genes.new_zeros(())


class GeneLearner(Learner):
    policy: GenePolicy
    settings: EPOSettings

    def __init__(self, policy: GenePolicy, settings: EPOSettings, team: Team) -> None:
        super().__init__(policy, settings, team)
        self.actor_columns += [GENE, *(["actor/next", "terminated"] if settings.spr else [])]
        self.followers = []
        if predictor := policy.predictor:
            pairs = (predictor.slow_body, policy.actor.body), (predictor.slow_project, predictor.project)
            self.followers = [PolyakAverage(slow, fast, SLOW_COPY_DECAY) for slow, fast in pairs]

    @torch.no_grad()
    def with_borrowed(self, table: Tensors) -> Tensors:
        """Add followers' samples, as many as the master has of its own, as if the master had played them.

        The paper's loss is −min(ρA, clip(ρ, μ(1 ± ε))·A) with ρ = π_m/π_j,old and μ = π_m,old/π_j,old. That is μ times
        the ordinary loss on π_m/π_m,old, so the samples join the others with μ as their importance.
        """
        policy = self.policy
        # With memory an entry is a sequence, which may hold episodes of several genes.
        is_real = table[VALID] if VALID in table else torch.ones_like(table[GENE], dtype=torch.bool)
        lendable = is_real & (table[GENE] != MASTER)
        followers = lendable.reshape(count(table), -1).any(1).nonzero()[:, 0]
        wanted = round(len(followers) * int((is_real & ~lendable).sum()) / max(1, int(lendable.sum())))
        chosen = torch.randperm(len(followers), device=followers.device)[:wanted]
        if not len(chosen):
            return table
        borrowed = take(table | ({VALID: lendable} if VALID in table else {}), followers[chosen])
        borrowed[GENE] = torch.full_like(borrowed[GENE], MASTER)
        master = policy.condition(borrowed)
        outputs = policy.outputs(policy.actor.trunk(borrowed), master, borrowed.get(MASK))
        log_prob = policy.head.score(outputs, borrowed["action"])[0]
        value, next_value = (policy.value(borrowed[key], master) for key in ("critic/now", "critic/next"))
        target = one_step_targets(borrowed["reward"], next_value, borrowed["terminated"], self.settings.gamma)
        borrowed |= {
            "importance": (log_prob - borrowed["log_prob"]).exp().clamp(max=MAX_IMPORTANCE),
            "log_prob": log_prob,
            "value": value,
            "target": target,
            "advantage": (target - value).sum(-1),
        }
        own = {**table, "importance": torch.ones_like(table["advantage"])}
        return {key: torch.cat([own[key], borrowed[key]]) for key in own}

    def with_graded_entropy(self, table: Tensors) -> Tensors:
        grade = self.settings.follower_entropy / max(1, self.settings.population - 1)
        return {**table, "entropy_weight": 1 + grade * table[GENE]} if grade else table

    def with_auxiliary(self, loss: Tensor, batch: Tensors, trunk: Tensor, condition: Tensor | None) -> Tensor:
        policy, settings = self.policy, self.settings
        if settings.repulsion:
            loss = loss + settings.repulsion * repulsion(policy.genes)
        if policy.predictor:
            hidden, actions = policy.actor.body(trunk, condition), policy.head.features(batch["action"])
            errors = policy.predictor(hidden, actions, batch["actor/next"], condition)
            loss = loss + settings.spr * average(errors * ~batch["terminated"][..., 0], batch)
        return loss

    def after_actor_step(self) -> None:
        policy = self.policy
        for follower in self.followers:
            follower.step()
        if self.settings.learn_genes and self.settings.unit_genes:
            genes = policy.genes.detach()
            genes.copy_(functional.normalize(genes))


class Diversity:
    """Rewards each gene for transitions that tell it from the others."""

    def __init__(self, discriminator: Discriminator, settings: EPOSettings, team: Team) -> None:
        self.discriminator, self.settings = discriminator, settings
        self.optimiser = FlatAdam(discriminator.parameters(), 1.0, team)

    @torch.no_grad()
    def bonus(self, steps: Tensors) -> Tensor:
        """ln q(gene | s, s') + ln P, which is 0 for a guess. Off until the discriminator has trained for a cycle."""
        if not self.optimiser.steps:
            return torch.zeros_like(steps[GENE], dtype=torch.float32)
        log_q = self.discriminator(steps["actor/now"], steps["actor/next"], steps[GENE])
        return self.settings.diversity * (log_q + math.log(self.settings.population))

    def update(self, table: Tensors) -> dict[str, float]:
        table = {key: table[key] for key in ("actor/now", "actor/next", GENE, VALID) if key in table}
        parts = min(self.optimiser.team.gather(min(DISCRIMINATOR_STEPS, count(table))))
        for batch in minibatches(table, parts, torch.default_generator):
            loss = -average(self.discriminator(batch["actor/now"], batch["actor/next"], batch[GENE]), batch)
            self.optimiser.minimise(loss, DISCRIMINATOR_RATE)
        return {"discriminator_loss": loss.item()}

    def start_over(self) -> None:
        """After the genes change, what it knew is about genes that are gone."""
        fresh = Discriminator(self.discriminator.trunk_size, self.settings.population)
        self.discriminator.load_state_dict(fresh.state_dict())
        self.optimiser.load_state_dict(
            {"first": 0 * self.optimiser.first, "second": 0 * self.optimiser.second, "steps": 0}
        )

    def state_dict(self) -> dict[str, Any]:
        return self.optimiser.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.optimiser.load_state_dict(state)
