"""Evolution strategies on one layer of the actor."""

import torch
from torch import Tensor

from zoo.base.seeding import derive, training_seed
from zoo.base.team import Team
from zoo.collect.collector import Collector
from zoo.policy import JOB, Decision, Tensors
from zoo_agents.wm_ppo.policy import WorldModelPolicy
from zoo_agents.wm_ppo.settings import WorldModelSettings


def centred(returns: Tensor, how: str) -> Tensor:
    """Scores with mean 0 and spread 1. Equal returns get equal ranks, so ties move nothing."""
    if how == "ranks":
        returns = (returns[:, None] - returns).sign().sum(1)
    return (returns - returns.mean()) / returns.std(correction=0).clamp(min=1e-12)


def ascent(noise: Tensor, scores: Tensor, spread: float) -> Tensor:
    """Σ(F⁺ − F⁻)ξ/(2Nσ), for N noises ξ and scores in the order +ξ₀, −ξ₀, +ξ₁, and so on."""
    return torch.tensordot(scores[::2] - scores[1::2], noise, 1) / (len(scores) * spread)


@torch.no_grad()
def evolve(
    policy: WorldModelPolicy, settings: WorldModelSettings, collector: Collector, team: Team, seed: int
) -> dict[str, float]:
    """Play every perturbed copy as a row of one batch, the two of a pair on one seed, and move the layer."""
    name, pairs = settings.evolve_layer, settings.evolve_pairs
    weight = getattr(policy.actor, name).weight
    noise = torch.randn(pairs, *weight.shape, generator=torch.Generator().manual_seed(derive(seed))).to(weight.device)
    offsets = settings.evolve_noise * torch.stack([noise, -noise], 1).flatten(0, 1)

    def perturbed(inputs: Tensors, memory: Tensors) -> Decision:
        # An environment that has had no job yet keeps its index as one.
        return policy(inputs, memory, True, {name: offsets[inputs[JOB] % len(offsets)]})

    first, returns = training_seed(seed, team.rank), torch.zeros(2 * pairs, device=weight.device)
    for episode in collector.play_aside(perturbed, [first + job // 2 for job in range(2 * pairs)]):
        returns[episode.job] += episode.reward / collector.seats
    returns = team.mean(returns)
    weight += settings.evolve_rate * ascent(noise, centred(returns, settings.evolve_scores), settings.evolve_noise)
    getattr(policy.acting, name).weight.copy_(weight)
    return {"evolution_return": float(returns.mean())}
