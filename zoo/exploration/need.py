"""Evidence that a task needs help with exploring. Where every step's reward says something, the help only distracts."""

from collections import Counter
from typing import Any

import torch

from zoo.agent import Budget
from zoo.collect.collector import Collector
from zoo.collect.rollout import Rollout
from zoo.onpolicy.aid import Aid

MANY_REWARDS = 16
MOST_SAMPLES = 2048
EXPLAINED = 0.9
"""If the action alone explains this share of the variance of some costs, they are a cost of moving."""
RARE = 0.1
"""Prizes for each episode."""
PATIENCE = 0.1
"""If prizes are still rare after this share of the run, the help stays."""
ALIKE = 0.8
FEWEST_EPISODES = 20


class Need(Aid):
    """The reward must be sparse. Then there is a need while prizes are rare, or once the episodes all earn the same."""

    waits_for_need = False

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.is_dense: bool | None = None
        self.is_lasting = False
        self.prizes = 0
        self.episodes = 0

    @property
    def sees_need(self) -> bool:
        return self.is_dense is False and (self.is_lasting or self.prizes <= RARE * self.episodes)

    def after_rollout(self, collector: Collector, rollout: Rollout, budget: Budget) -> None:
        team = self.agent.team
        if self.is_dense is None:
            self.is_dense = any(team.gather(self._has_dense_rewards(rollout)))
        if self.is_dense or self.is_lasting:
            return
        self.prizes += sum(team.gather(int((rollout.rewards[..., 0][rollout.valid] > 0).sum())))
        self.episodes += sum(team.gather(len(rollout.episodes)))
        self.is_lasting = self._is_stuck() or (self.sees_need and budget.progress >= PATIENCE)

    def _has_dense_rewards(self, rollout: Rollout) -> bool:
        """Whether they take many values, and not only through the size of the action."""
        rewards = rollout.rewards[rollout.valid][-MOST_SAMPLES:, :1].cpu().double()
        if len(rewards.unique()) < MANY_REWARDS:
            return False
        actions = self.agent.policy.head.features(rollout.actions[rollout.valid][-MOST_SAMPLES:]).cpu().double()
        sizes = torch.cat([torch.ones_like(rewards), actions, actions.abs(), actions.square()], -1)
        errors = rewards - sizes @ torch.linalg.lstsq(sizes, rewards, driver="gelsd").solution
        return bool(errors.var() > (1 - EXPLAINED) * rewards.var())

    def _is_stuck(self) -> bool:
        recent = self.agent.history.recent_returns
        return len(recent) >= FEWEST_EPISODES and max(Counter(recent).values()) >= ALIKE * len(recent)

    def after_update(self, budget: Budget) -> dict[str, float]:
        return {"exploration_help": float(self.sees_need)}

    def state_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "agent"}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update({name: state[name] for name in self.state_dict()})
