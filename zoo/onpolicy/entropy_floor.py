"""A stronger entropy bonus for a policy that makes up its mind too early.

An action that has lost nearly all of its probability is no longer tried, so a choice that noise made is never undone.
The bonus grows only while the entropy is low, so a policy that stays above the floor learns as it would without it.
"""

from dataclasses import replace

import torch

from zoo.base.team import Team
from zoo.nn.heads import ActionHead
from zoo.onpolicy.ppo import BatchT
from zoo.spaces.masks import MASK

STEEPNESS = 4
LARGEST_BOOST = 10


@torch.no_grad()
def with_entropy_floor(batch: BatchT, head: ActionHead, share: float, team: Team) -> BatchT:
    """Scale up the bonus if the discrete actions' entropy is under that share of a uniform choice's."""
    equal_logits = batch.log_probs.new_zeros(*batch.log_probs.shape, head.size)
    _, uniform_entropy = head.score(head.restrict(equal_logits, batch.inputs.get(MASK)), batch.actions)
    floor = share * float(team.mean(batch.mean(uniform_entropy)))
    weights = 1 if batch.importance is None else batch.importance  # For actions that another policy chose.
    entropy = -float(team.mean(batch.mean(weights * batch.log_probs)))
    if entropy >= floor:
        return batch
    boost = min((floor / max(entropy, 1e-6)) ** STEEPNESS, LARGEST_BOOST)
    return replace(batch, entropy_scale=torch.full_like(batch.log_probs, boost))
