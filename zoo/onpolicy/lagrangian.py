"""Holding limits on costs. Each cost is taken off the reward at a price, which a PI rule moves (arXiv 2007.03964)."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zoo.base.team import Team
from zoo.collect.collector import Collector
from zoo.collect.rollout import Episode, Rollout
from zoo.envs.wrappers.costs import SUM
from zoo.evaluation.costs import episode_costs

PROPORTIONAL = 2.0
INTEGRAL = 25.0
"""For a whole run, so that it does not matter into how many cycles that is cut."""
LARGEST_CHANGE = 0.3
LARGEST_MULTIPLIER = 8.0
RECENT_EPISODES = 64
MARGIN = 2.0
"""It aims this many standard errors of an evaluation below a limit, so that the evaluation can confirm it."""
SCALE_DECAY = 0.9


class Lagrangian:
    def __init__(self, limits: Mapping[str, float], team: Team) -> None:
        self.names = list(limits)
        self.limits = np.array(list(limits.values()))
        self.team = team
        self.recent: list[list[float]] = []
        """The costs of the latest episodes."""
        self.integrals = np.zeros(len(limits))
        self.prices = np.zeros(len(limits))
        """In units of reward."""
        self.spreads = np.zeros(1 + len(limits))
        """Of a step's reward, and then of each of its costs."""
        self.progress = 0.0

    def step_costs(self, collector: Collector, rollout: Rollout) -> Tensor:
        """[T, N, costs]. The environments have also kept those of any steps before the rollout."""
        valid = rollout.valid.cpu().numpy()
        costs = np.zeros((*valid.shape, len(self.names)), np.float32)
        for row, kept in enumerate(collector.batch.call("take_costs", (), {})):
            if steps := int(valid[:, row].sum()):
                costs[valid[:, row], row] = kept[-steps:]
        return torch.from_numpy(costs).to(rollout.rewards.device)

    def charges(self, costs: Tensor) -> Tensor:
        return costs @ torch.as_tensor(self.prices).to(costs)

    def net_return(self, episode: Episode) -> float:
        return episode.reward - float(self.prices @ [episode.info.get(name + SUM, 0.0) for name in self.names])

    def update(
        self, rollout: Rollout, costs: Tensor, episodes: Sequence[Episode], progress: float, judged: int
    ) -> None:
        """`judged` is the number of episodes in an evaluation."""
        steps = torch.cat([rollout.rewards[..., :1], costs], -1)[rollout.valid].double()
        spreads = self.team.mean((steps.var(0, correction=0) + 0.1 * steps.mean(0).square()).float()).sqrt()
        if not (self.prices.any() and self.spreads.all()):  # Or a cost that falls would raise its own price.
            self.spreads = np.maximum(SCALE_DECAY * self.spreads, spreads.cpu().numpy())
        if not (ended := self.team.pool([episode.info for episode in episodes])):
            return
        if not self.recent:
            episode_costs(self.names, ended)  # Refuses a name that the environment does not give.
        fresh = [[info.get(name + SUM, 0.0) for name in self.names] for info in ended]
        self.recent = (self.recent + fresh)[-max(RECENT_EPISODES, len(fresh)) :]

        mean, deviation = np.mean(self.recent, 0), np.std(self.recent, 0)
        excess = mean + MARGIN * deviation / math.sqrt(judged) - self.limits
        errors = (excess / np.maximum(np.maximum(np.abs(self.limits), deviation), 1e-30)).clip(-1, 1)
        pace = min(LARGEST_CHANGE, INTEGRAL * max(0, progress - self.progress))
        self.progress = progress
        self.integrals = (self.integrals + pace * errors).clip(0, LARGEST_MULTIPLIER)
        # The sinh lets a price cross orders of magnitude, should the spreads be a poor guess of its size.
        multipliers = np.sinh((self.integrals + PROPORTIONAL * errors).clip(0, LARGEST_MULTIPLIER))
        units = (self.spreads[0] or 1) / np.where(self.spreads[1:] > 0, self.spreads[1:], 1)
        self.prices = multipliers * units

    def metrics(self) -> dict[str, float]:
        means = np.mean(self.recent, 0).tolist() if self.recent else []
        costs = {f"cost/{name}": mean for name, mean in zip(self.names, means, strict=False)}
        return costs | {f"price/{name}": price for name, price in zip(self.names, self.prices.tolist(), strict=True)}

    def state_dict(self) -> dict[str, Any]:
        arrays = {name: getattr(self, name).tolist() for name in ("integrals", "prices", "spreads")}
        return arrays | {"names": self.names, "recent": self.recent[-RECENT_EPISODES:], "progress": self.progress}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["names"] == self.names:
            self.integrals, self.prices, self.spreads = (
                np.array(state[key]) for key in ("integrals", "prices", "spreads")
            )
            self.recent, self.progress = state["recent"], float(state["progress"])
