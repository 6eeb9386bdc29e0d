"""Self-imitation: a policy clones the episodes that the search found.

A clone of a few wandering episodes seldom gets all the way. So, until the policy does, some of its episodes begin part
of the way along the best one, which is a backward curriculum (arXiv 1812.03381), and it goes on cloning.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Self

import numpy as np
import torch
from torch import Tensor

from zoo.base.team import Team
from zoo.collect.collector import Collector
from zoo.exploration.go_explore.search import Find, following
from zoo.onpolicy.policy import ActorCritic
from zoo.onpolicy.settings import OnPolicySettings
from zoo.policy import Tensors
from zoo.training.imitation import Demonstrations, clone

PRETRAINING_UPDATES = 1000
PRETRAINING_RATE = 5e-3
IMITATION_UPDATES = 10
IMITATION_RATE = 1e-3
MASTERY = 0.9
CONFIDENCE = 0.9
"""The probability up to which a discrete action is cloned.

The finds all come from one seed. Where each seed lays out another world, a policy that is sure of them is as sure
of wrong actions elsewhere, and stops exploring.
"""


@dataclass(frozen=True)
class SelfImitation:
    """The best find's `reward`, `seed` and `plan`, and the steps of them all."""

    bar: float
    """A return that the policy could not reach."""
    reward: float
    seed: int
    plan: Tensor
    inputs: Tensors
    actions: Tensor

    @classmethod
    def of(cls, finds: Sequence[Find], bar: float) -> Self:
        best = max(finds, key=lambda find: find.reward)
        inputs = {key: torch.cat([find.inputs[key] for find in finds]) for key in best.inputs}
        return cls(bar, best.reward, best.seed, best.plan, inputs, torch.cat([find.actions for find in finds]))

    def is_mastered(self, returns: Sequence[float]) -> bool:
        return fmean(reward > self.bar for reward in returns) >= MASTERY or fmean(returns) >= self.reward

    def pretrain(self, policy: ActorCritic, settings: OnPolicySettings, team: Team) -> None:
        """A stalled policy has lost the noise that it now needs."""
        self._clone(policy, PRETRAINING_UPDATES, PRETRAINING_RATE, team, settings.accelerate)
        policy.head.widen(settings.initial_std)

    def imitate(self, policy: ActorCritic, settings: OnPolicySettings, team: Team) -> None:
        self._clone(policy, IMITATION_UPDATES, IMITATION_RATE, team, settings.accelerate)

    def _clone(self, policy: ActorCritic, updates: int, rate: float, team: Team, accelerate: bool) -> None:
        """The critic is left alone. Values that the policy cannot yet earn would lure it into dead ends."""
        no_returns = torch.zeros(len(self.actions), policy.spaces.reward_size)
        demonstrations = Demonstrations(self.inputs, self.actions, no_returns)
        clone(policy, demonstrations, updates, rate, False, team, accelerate, CONFIDENCE)

    def start_backward_curriculum(self, collector: Collector, policy: ActorCritic) -> None:
        """Take half of the environments to random points along the best episode."""
        size = collector.batch.size
        if not (size > 1 and collector.is_under_way and collector.batch.restarts_singly):
            return
        copies = range(size // 2)
        collector.restart(copies, self.seed)
        collector.unreported = copies  # Their later episodes too follow from the same seed, so they can be memorised.
        actor = following(self.plan[None].to(collector.device), policy.head)
        remaining = np.pad(torch.randint(len(self.plan), (len(copies),)).numpy(), (0, size - len(copies)))
        while remaining.any():
            has_ended = collector.skip(actor, remaining > 0)
            remaining = np.where(has_ended, 0, remaining - 1).clip(min=0)
            if has_ended.any():
                collector.restart(has_ended.nonzero()[0].tolist())


def end_backward_curriculum(collector: Collector) -> None:
    """Give those environments seeds of their own again."""
    if collector.unreported and collector.is_under_way:
        collector.restart(collector.unreported)
    collector.unreported = range(0)
