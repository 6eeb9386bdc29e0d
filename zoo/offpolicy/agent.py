"""The cycle of an agent that learns from replay: play a little, remember it, and learn from a sample of the past."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, TypeVar

import torch
from torch import Tensor

from zoo.agent import Agent, Budget
from zoo.collect.collector import Collector
from zoo.collect.rollout import Rollout
from zoo.nn.gradients import Rates, minimise
from zoo.nn.layers import PolyakAverage
from zoo.nn.optimiser import FlatAdam
from zoo.offpolicy.cloning import Cloning, CloningWeight
from zoo.offpolicy.demonstrations import DemonstratedReplay, as_cycles
from zoo.offpolicy.replay import MEMORY
from zoo.offpolicy.settings import ReplaySettings
from zoo.policy import Actor, Policy, Tensors
from zoo.spaces.actions import ActionDecoder
from zoo.training.imitation import Demonstrations

SettingsT = TypeVar("SettingsT", bound=ReplaySettings)
PolicyT = TypeVar("PolicyT", bound=Policy)


class ReplayAgent(Agent[SettingsT, PolicyT]):
    policy_parts = ("encoder",)
    optimisers: dict[str, FlatAdam]
    """A subclass makes these and the `averages` in `prepare`."""
    averages: list[PolyakAverage]

    @abstractmethod
    def explorer(self, budget: Budget) -> Actor:
        """How to act in this cycle."""

    @abstractmethod
    def learn(self, updates: int, rate: float) -> Tensors:
        """Call `accelerated_step` that many times on samples of `self.replay`, and give metrics."""

    @abstractmethod
    def loss(self, batch: Any, metrics: Tensors) -> Tensor:
        """The one number that learning minimises, on a minibatch."""

    def gradient_step(self, batch: Any, rates: Rates) -> Tensors:
        """One step down the gradient of `loss`, by the optimisers in `rates`. It gives the metrics."""
        metrics = minimise(self.loss, batch, self.optimisers, rates)
        for average in self.averages:
            average.step()
        return metrics

    def prepare(self) -> None:
        settings = self.settings
        self.accelerated_step = self.accelerated("learning", self.gradient_step)
        width = ActionDecoder(self.spaces).width
        self.replay = DemonstratedReplay(
            self.env_spec.spaces,
            width,
            settings.buffer_size,
            settings.buffer_mb,
            settings.frame_stack,
            memory_size=self.policy.initial_memory(1).get(MEMORY, torch.zeros(0)).numel(),
        )
        self._rows = self.task.batch_size(settings.environments) * self.spaces.seats
        self.replay.require_room(self._rows, settings.horizon)

    def is_warming_up(self, budget: Budget) -> bool:
        """Whether to play at random. A fine-tuned model can do better, and a user's only copy may be a real device."""
        task = self.task
        is_lone = task.one_copy and not task.is_trusted and self._rows == self.spaces.seats
        return self.is_too_early(budget) and self.origin is None and not is_lone

    def is_too_early(self, budget: Budget) -> bool:
        return budget.spent < self.settings.warmup and budget.progress < 0.5

    def shaped_rewards(self, rollout: Rollout) -> Tensor:
        return super().shaped_rewards(rollout).sum(-1, keepdim=True)

    def keep_demonstrations(self, episodes: Rollout, demonstrations: Demonstrations, has_rewards: bool) -> None:
        self.replay.demonstrations = demonstrations
        self.replay.cloning_weight = CloningWeight()
        if not has_rewards:
            return
        spaces = self.env_spec.spaces
        for cycle in as_cycles(episodes, self._rows, self.settings.horizon):
            # The buffer has room for a multi-agent state, which no policy here reads.
            states = {
                leaf.key: torch.zeros(len(cycle.valid) + 1, self._rows, *leaf.shape) for leaf in spaces.state_leaves
            }
            self.replay.add(replace(cycle, inputs=cycle.inputs | states))

    def cloning(self, steps: int) -> Cloning | None:
        """A minibatch of demonstrated sequences for the behaviour-cloning loss, until that has faded."""
        demonstrations = self.replay.demonstrations
        if demonstrations is None or self.replay.cloning_weight.has_faded:
            return None
        starts = torch.randint(len(demonstrations), (self.settings.minibatch,))
        weight = torch.tensor(self.replay.cloning_weight.weight, device=self.team.device)
        return Cloning(demonstrations.windows(starts, steps, self.team.device), weight)

    def collect_rollout(self, collector: Collector, budget: Budget) -> Rollout:
        return collector.collect(self.explorer(budget), self.affordable(collector, budget, self.settings.horizon))

    def remember(self, rollout: Rollout, budget: Budget) -> None:
        self.replay.add(rollout)
        self.update_reward_unit(rollout)
        self.observe(rollout)
        if self.replay.demonstrations:
            self.replay.cloning_weight.update([episode.reward for episode in rollout.episodes], budget.progress)

    def rate(self, budget: Budget) -> float:
        return self.settings.learning_rate * (1 - budget.progress if self.settings.schedule == "linear" else 1)

    def cycle(self, collector: Collector, budget: Budget) -> dict[str, Any]:
        settings = self.settings
        rollout = self.collect_rollout(collector, budget)
        self.remember(rollout, budget)
        if self.is_too_early(budget):
            return {}
        # The same in every process, and fractions carry over from one cycle to the next.
        spent = budget.spent // self.team.size
        taken = len(rollout.valid) * collector.batch.size * collector.repeat
        updates = int((spent + taken) * settings.updates_per_step) - int(spent * settings.updates_per_step)
        rate = self.rate(budget)
        metrics = self.learn(updates, rate) if updates else {}
        return {name: value.item() for name, value in metrics.items()} | {"learning_rate": rate, "updates": updates}

    def learning_state(self) -> dict[str, Any]:
        optimisers = {f"{name}_optimiser": optimiser for name, optimiser in self.optimisers.items()}
        return {"replay": self.replay} | optimisers
