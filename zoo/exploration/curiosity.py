"""A bonus for reaching rarely seen observations, with a critic of its own.

Observations are projected to a few dimensions and rounded, which divides them into cells. The first step of an episode
to reach a cell earns 1/√visits. The bonus never mixes with the task's reward: only its advantage joins the update.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from zoo.agent import Budget
from zoo.base.seeding import derive
from zoo.base.team import Team, initialising
from zoo.collect.rollout import Rollout, successors
from zoo.nn.layers import MLP, linear
from zoo.nn.normalisers import RunningMoments
from zoo.nn.optimiser import FlatAdam
from zoo.onpolicy.agent import ActorCriticAgent
from zoo.onpolicy.aid import Aid
from zoo.onpolicy.batch import Batch
from zoo.policy import JOB, Tensors
from zoo.returns import gae

DIMENSIONS = 5
CELL_WIDTH = 0.5
"""In standard deviations of the observation."""
TABLE_SIZE = 1 << 16
VISITS_HALF_LIFE = 100_000
"""In steps. Cells move as the observations' statistics do, so old counts must fade."""
GAMMA = 0.99
GAE_LAMBDA = 0.95
WIDTH = 64
LEARNING_RATE = 3e-3
GRADIENT_STEPS = 8


class VisitCounts(nn.Module):
    """With the critic of the bonus that they give."""

    projection: Tensor
    multipliers: Tensor
    visits: Tensor

    def __init__(self, observation_size: int) -> None:
        super().__init__()
        dimensions = min(DIMENSIONS, observation_size)
        self.register_buffer("projection", nn.init.orthogonal_(torch.empty(observation_size, dimensions)))
        self.register_buffer("multipliers", 2 * torch.randint(1 << 30, (dimensions,)) + 1)
        self.register_buffer("visits", torch.zeros(TABLE_SIZE))
        self.projected = RunningMoments(dimensions)
        self.returns = RunningMoments(1)
        self.critic = nn.Sequential(MLP(observation_size, [WIDTH, WIDTH], "relu"), linear(WIDTH, 1, 0.1))

    def cells(self, observations: Tensor, team: Team) -> Tensor:
        """Each observation's place in the table of visits."""
        points = observations @ self.projection
        self.projected.update(points, team)
        corners = (self.projected.standardise(points) / CELL_WIDTH).floor().long()
        return (corners * self.multipliers).sum(-1) % TABLE_SIZE

    def bonus(self, cells: Tensor, rollout: Rollout, team: Team) -> Tensor:
        """[T, N] cells that were reached -> [T, N]. An episode that spans rollouts may be paid once in each."""
        steps, rows = cells.shape
        episodes_before = rollout.ended.cumsum(0) - rollout.ended.long()
        episodes = episodes_before * rows + torch.arange(rows, device=cells.device)
        visits = (episodes * TABLE_SIZE + cells).masked_fill(~rollout.valid, -1).flatten()
        ordered, order = visits.sort(stable=True)
        is_first = torch.zeros_like(visits, dtype=torch.bool)
        is_first[order] = ordered != functional.pad(ordered[:-1], (1, 0), value=-1)
        is_first = is_first.view(steps, rows)

        new_visits = torch.bincount(cells[is_first], minlength=TABLE_SIZE).float()
        self.visits.mul_(0.5 ** (cells.numel() / VISITS_HALF_LIFE)).add_(team.mean(new_visits))
        return is_first * self.visits[cells].clamp(min=1).rsqrt()


class Curiosity(Aid):
    """Mixes the bonus's standardised advantage into the task's, by a share that fades."""

    def __init__(self, agent: ActorCriticAgent[Any, Any], multiple_of: Callable[[Tensor], Tensor] | None) -> None:
        """`multiple_of` gives each job's multiple of the share."""
        super().__init__(agent)
        self.multiple_of = multiple_of
        self.encoder = agent.policy.actor.encoder
        self.team = agent.team
        with initialising(derive(agent.seed, "curiosity")):
            self.counts = VisitCounts(self.encoder.vector_size).to(self.team.device)
        self.optimiser = FlatAdam(self.counts.parameters(), 1.0, self.team)
        self._accelerated_step = agent.accelerated("curiosity", self._gradient_step)

    def strength(self, budget: Budget) -> float:
        """It falls from 1 to 0 by `curiosity_until`."""
        return max(0, 1 - budget.progress / self.agent.settings.curiosity_until)

    def change_batch(self, batch: Batch, rollout: Rollout, budget: Budget) -> Batch:
        if not (strength := self.strength(budget)):
            return batch
        multiples = (
            self.multiple_of(rollout.inputs[JOB][:-1]) if self.multiple_of else torch.ones_like(batch.advantages)
        )
        shares = (self.agent.settings.curiosity * strength * multiples).clamp(max=1)
        return replace(batch, advantages=batch.advantages.lerp(self._advantages(rollout), shares))

    def after_update(self, budget: Budget) -> dict[str, float]:
        """While curious, a Gaussian may not narrow much. A small cost of moving would soon leave it no noise."""
        if strength := self.strength(budget):
            self.agent.policy.head.widen(strength * self.agent.settings.initial_std)
        return {}

    def _advantages(self, rollout: Rollout) -> Tensor:
        """[T, N]. The bonus runs on across episodes, so that it rewards neither staying alive nor ending one."""
        counts = self.counts
        with torch.no_grad():
            observations = self._vectors(rollout.inputs)
            finals = self._vectors(rollout.finals) if rollout.finals else None
            reached = successors(observations, finals, rollout.ended)
            bonus = counts.bonus(counts.cells(reached, self.team), rollout, self.team)
            bonus = bonus * ~rollout.terminated  # Or every new way to fail would be worth finding.
            values = counts.returns.restore(counts.critic(observations))[..., 0]
            never = torch.zeros_like(rollout.ended)
            advantages = gae(bonus, values[:-1], values[1:], never, never, GAMMA, GAE_LAMBDA)
        self._train_critic(observations[:-1][rollout.valid], (advantages + values[:-1])[rollout.valid])
        counted = advantages[rollout.valid]
        return (advantages - counted.mean()) / (counted.std(correction=0) + 1e-8)

    def _vectors(self, inputs: Tensors) -> Tensor:
        return self.encoder.prepare(inputs)[self.encoder.vector_key]

    @torch.enable_grad()
    def _train_critic(self, observations: Tensor, returns: Tensor) -> None:
        counts = self.counts
        counts.returns.update(returns, self.team)
        targets = counts.returns.standardise(returns[:, None])
        steps = min(self.team.gather(min(GRADIENT_STEPS, len(targets))))
        for rows in torch.randperm(len(targets), device=targets.device).tensor_split(steps):
            self._accelerated_step(observations[rows], targets[rows])

    def _gradient_step(self, observations: Tensor, targets: Tensor) -> None:
        self.optimiser.minimise(functional.mse_loss(self.counts.critic(observations), targets), LEARNING_RATE)

    def state_dict(self) -> dict[str, Any]:
        return {"curiosity": self.counts.state_dict(), "optimiser": self.optimiser.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.counts.load_state_dict(state["curiosity"])
        self.optimiser.load_state_dict(state["optimiser"])
