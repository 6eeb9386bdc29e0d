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
    """Scores with mean 0 and standard deviation 1. Equal returns get equal ranks, so ties move nothing."""
    if how == "ranks":
        returns = (returns[:, None] - returns).sign().sum(1)
    return (returns - returns.mean()) / returns.std(correction=0).clamp(min=1e-12)


def ascent(noise: Tensor, scores: Tensor, noise_std: float) -> Tensor:
    """The gradient estimate Σ(F⁺ − F⁻)ξ/(2Nσ), for N noises ξ and scores F in the order +ξ₀, −ξ₀, +ξ₁, and so on."""
    pair_differences = scores[::2] - scores[1::2]
    return torch.tensordot(pair_differences, noise, 1) / (len(scores) * noise_std)


@torch.no_grad()
def evolve(
    policy: WorldModelPolicy, settings: WorldModelSettings, collector: Collector, team: Team, seed: int
) -> dict[str, float]:
    """One step of evolution strategies. Each perturbed copy plays one episode, as a row of one batch."""
    layer_name = settings.evolve_layer
    weight = getattr(policy.actor, layer_name).weight
    generator = torch.Generator().manual_seed(derive(seed))
    noise = torch.randn(settings.evolve_pairs, *weight.shape, generator=generator).to(weight.device)
    offsets = settings.evolve_noise * torch.stack([noise, -noise], 1).flatten(0, 1)
    copies = len(offsets)

    def perturbed_policy(inputs: Tensors, memory: Tensors) -> Decision:
        # An idle environment's job is its own index, which may be past the last copy.
        return policy(inputs, memory, True, {layer_name: offsets[inputs[JOB] % copies]})

    first_seed = training_seed(seed, team.rank)
    episode_seeds = [first_seed + job // 2 for job in range(copies)]  # The two copies of a pair share a seed.
    returns = torch.zeros(copies, device=weight.device)
    with collector.fork(keep_episodes=True) as other:
        for timestep in other.play(perturbed_policy, episode_seeds):
            for episode in timestep.episodes:
                returns[episode.job] += episode.reward / collector.seats
    returns = team.mean(returns)

    scores = centred(returns, settings.evolve_scores)
    weight += settings.evolve_rate * ascent(noise, scores, settings.evolve_noise)
    getattr(policy.acting, layer_name).weight.copy_(weight)
    return {"evolution_return": float(returns.mean())}
