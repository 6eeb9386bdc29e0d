"""What EPO needs of each step beyond what PPO does, and the samples that the master borrows."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from zoo.onpolicy.batch import Batch
from zoo.returns import one_step_targets
from zoo.spaces.masks import MASK
from zoo_agents.epo.genetics import MASTER
from zoo_agents.epo.policy import GenePolicy
from zoo_agents.epo.settings import EPOSettings

MAX_IMPORTANCE = 5.0
"""One action that another policy found very unlikely must not outweigh a whole minibatch."""
IMITATION_TEMPERATURE = 0.2
PUPILS = 8
"""How many followers imitate each of the master's steps."""


@dataclass(frozen=True, kw_only=True)
class GeneBatch(Batch):
    genes: Tensor
    """The index of the gene that took each step."""
    terminated: Tensor
    actor_features: Tensor | None
    """With `next_actor_features`, for the diversity bonus and the self-predictive loss."""
    next_actor_features: Tensor | None
    rewards: Tensor | None
    """The task's own, without any bonus. The master judges the followers' steps by these and the next two."""
    critic_features: Tensor | None
    next_critic_features: Tensor | None


def _followers_samples(batch: GeneBatch) -> GeneBatch:
    """A random choice of the followers' steps, as many as the master has of its own."""
    valid = torch.ones_like(batch.genes, dtype=torch.bool) if batch.valid is None else batch.valid
    by_follower = valid & (batch.genes != MASTER)
    by_master = valid & (batch.genes == MASTER)
    if batch.valid is not None:  # A sequence may hold episodes of several genes.
        batch = replace(batch, valid=by_follower)
    candidates = by_follower.reshape(len(batch), -1).any(1).nonzero()[:, 0]
    wanted = round(len(candidates) * int(by_master.sum()) / max(1, int(by_follower.sum())))
    chosen = torch.randperm(len(candidates), device=candidates.device)[:wanted]
    return batch.take(candidates[chosen])


def _masters_samples(batch: GeneBatch) -> GeneBatch:
    """Each of the master's steps, several times."""
    by_master = batch.genes == MASTER
    if batch.valid is not None:
        batch = replace(batch, valid=batch.valid & by_master)
    return batch.take(by_master.reshape(len(batch), -1).any(1).nonzero()[:, 0].repeat(PUPILS))


def _as_taken_by(genes: Tensor, steps: GeneBatch, policy: GenePolicy, gamma: float) -> GeneBatch:
    """The steps as these genes judge them, with one-step targets and advantages."""
    assert steps.rewards is not None
    assert steps.critic_features is not None and steps.next_critic_features is not None
    conditions = torch.embedding(policy.genes, genes)
    features = policy.actor.features(steps.inputs, steps.memory)
    outputs = policy.outputs(features, conditions, steps.inputs.get(MASK))
    log_probs, _ = policy.head.score(outputs, steps.actions)
    values = policy.value(steps.critic_features, conditions)
    next_values = policy.value(steps.next_critic_features, conditions)
    returns = one_step_targets(steps.rewards, next_values, steps.terminated[..., None], gamma)
    judged = replace(steps, genes=genes, conditions=conditions, log_probs=log_probs, values=values, returns=returns)
    return replace(judged, advantages=(returns - values).sum(-1))


@torch.no_grad()
def with_borrowed(
    batch: GeneBatch, policy: GenePolicy, gamma: float, normalise: Callable[[Tensor], Tensor], pull: float = 0.0
) -> GeneBatch:
    """Add some of the followers' steps as if the master had taken them and, with a `pull`, the other way round.

    The paper's loss is −min(ρA, clip(ρ, μ(1 ± ε))·A) with ρ = π_m/π_j,old and μ = π_m,old/π_j,old. That is μ times
    the ordinary loss on π_m/π_m,old, so the steps join the others with their normalised advantages times μ.
    """
    borrowed = _followers_samples(batch)
    if not len(borrowed):
        return batch
    as_master = _as_taken_by(torch.full_like(borrowed.genes, MASTER), borrowed, policy, gamma)
    importance = (as_master.log_probs - borrowed.log_probs).exp().clamp(max=MAX_IMPORTANCE)
    joined = batch.followed_by(replace(as_master, advantages=importance * normalise(as_master.advantages)))
    if not pull:
        return joined

    # CPO's weighted imitation. At a ratio of 1, PPO's loss has its gradient, with the weight as the advantage.
    lessons = _masters_samples(batch)
    pupils = torch.randint(1, policy.members, (len(lessons), 1), device=lessons.genes.device)
    as_pupils = _as_taken_by(
        pupils.expand(-1, lessons.genes[0].numel()).reshape_as(lessons.genes), lessons, policy, gamma
    )
    weights = (normalise(as_pupils.advantages) / IMITATION_TEMPERATURE).exp().clamp(max=MAX_IMPORTANCE)
    return joined.followed_by(replace(as_pupils, advantages=pull * weights))


def for_update(batch: GeneBatch, settings: EPOSettings) -> GeneBatch:
    """With each gene's own entropy bonus, and without the fields that every epoch would shuffle for nothing."""
    grade = settings.follower_entropy / max(1, settings.population - 1)
    batch = replace(batch, rewards=None, actor_features=None, critic_features=None, next_critic_features=None)
    return replace(batch, entropy_weight=batch.entropy_weight * (1 + grade * batch.genes))
