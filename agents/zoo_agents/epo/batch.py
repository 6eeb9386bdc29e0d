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


@torch.no_grad()
def with_borrowed(
    batch: GeneBatch, policy: GenePolicy, gamma: float, normalise: Callable[[Tensor], Tensor]
) -> GeneBatch:
    """Add some of the followers' steps as if the master had taken them, with one-step targets.

    The paper's loss is −min(ρA, clip(ρ, μ(1 ± ε))·A) with ρ = π_m/π_j,old and μ = π_m,old/π_j,old. That is μ times
    the ordinary loss on π_m/π_m,old, so the steps join the others with their normalised advantages times μ.
    """
    borrowed = _followers_samples(batch)
    if not len(borrowed):
        return batch
    assert borrowed.rewards is not None
    assert borrowed.critic_features is not None and borrowed.next_critic_features is not None
    genes = torch.full_like(borrowed.genes, MASTER)
    master = torch.embedding(policy.genes, genes)

    features = policy.actor.features(borrowed.inputs, borrowed.memory)
    outputs = policy.outputs(features, master, borrowed.inputs.get(MASK))
    log_probs, _ = policy.head.score(outputs, borrowed.actions)
    values = policy.value(borrowed.critic_features, master)
    next_values = policy.value(borrowed.next_critic_features, master)
    returns = one_step_targets(borrowed.rewards, next_values, borrowed.terminated[..., None], gamma)
    importance = (log_probs - borrowed.log_probs).exp().clamp(max=MAX_IMPORTANCE)

    as_master = replace(
        borrowed,
        genes=genes,
        conditions=master,
        log_probs=log_probs,
        values=values,
        returns=returns,
        advantages=importance * normalise((returns - values).sum(-1)),
    )
    return batch.followed_by(as_master)


def for_update(batch: GeneBatch, settings: EPOSettings) -> GeneBatch:
    """With each gene's own entropy bonus, and without the fields that every epoch would shuffle for nothing."""
    grade = settings.follower_entropy / max(1, settings.population - 1)
    batch = replace(batch, rewards=None, actor_features=None, critic_features=None, next_critic_features=None)
    return replace(batch, entropy_weight=batch.entropy_weight * (1 + grade * batch.genes))
