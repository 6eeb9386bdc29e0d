"""A stronger entropy bonus for a policy that makes up its mind too early.

An action that has lost nearly all of its probability is no longer tried, so a choice that noise made is never undone.
The bonus grows only while the entropy is low, so a policy that stays above the floor learns as it would without it.
"""

from dataclasses import replace

from zoo.agent import Budget
from zoo.collect.rollout import Rollout
from zoo.onpolicy.aid import Aid
from zoo.onpolicy.batch import Batch
from zoo.spaces.masks import MASK

STEEPNESS = 4
LARGEST_BOOST = 10


class EntropyFloor(Aid):
    waits_for_need = False  # The low entropy is its evidence.

    def change_batch(self, batch: Batch, rollout: Rollout, budget: Budget) -> Batch:
        """Scale up the bonus if the discrete actions' entropy is under a falling share of a uniform choice's."""
        head, team = self.agent.policy.head, self.agent.team
        equal_logits = batch.log_probs.new_zeros(*batch.log_probs.shape, head.size)
        _, uniform_entropy = head.score(head.restrict(equal_logits, batch.inputs.get(MASK)), batch.actions)
        share = self.agent.settings.entropy_floor * (1 - budget.progress)
        floor = share * float(team.mean(batch.mean(uniform_entropy)))
        entropy = -float(team.mean(batch.mean(batch.log_probs)))
        if entropy >= floor:
            return batch
        boost = min((floor / max(entropy, 1e-6)) ** STEEPNESS, LARGEST_BOOST)
        return replace(batch, entropy_weight=boost * batch.entropy_weight)
