"""What the training loop asks of an agent."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from zoo.base.team import Team
from zoo.collect.collector import Collector
from zoo.envs.backends.batch import Pilot
from zoo.models.model import Model, PolicyT, SettingsT, Setup
from zoo.policy import Tensors
from zoo.training.state import Figure, RunState


class Budget(NamedTuple):
    """Environment steps, counted over all processes."""

    spent: int
    total: int

    @property
    def remaining(self) -> int:
        return self.total - self.spent

    @property
    def progress(self) -> float:
        return self.spent / self.total


class Trainable(Model[SettingsT, PolicyT], ABC):
    """A model that can learn. A subclass supplies `policy_class` and the three abstract methods."""

    training_parts: ClassVar[tuple[str, ...]] = ()
    """The names of a user's own code that only training needs. `zoo.make` puts it in `self.parts`."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.team = Team(self.policy.device)
        """The processes that train together."""
        self.run_state = RunState()
        """The training loop's record. An agent's own code does not write to it."""
        self._prepared_for: list[Tensor] | None = None

    @abstractmethod
    def prepare(self) -> None:
        """Make optimisers and whatever else only learning needs. The policy is on its device by now."""

    @abstractmethod
    def cycle(self, collector: Collector, budget: Budget) -> dict[str, Any]:
        """Collect a rollout and learn from it once. Return metrics that JSON can hold."""

    @abstractmethod
    def learning_state(self) -> dict[str, Any]:
        """What resuming needs beside the policy: objects whose `state_dict()` holds tensors and JSON values."""

    def figures(self) -> list[Figure]:
        """Charts for the model card."""
        return []

    def progress_rows(self, metrics: Mapping[str, Any]) -> dict[str, Any]:
        """Rows for the progress display. Plain text is also shown in logs, and Rich's objects only in a terminal."""
        return {}

    def begin_learning(self) -> None:
        """Join the other processes, if any, and take up learning where it left off."""
        if self._prepared_for is None:
            self.team = Team.join(self.policy.device)
            self.policy.to(self.team.device)
            self.prepare()
        elif self._has_new_parameters():
            self._prepare_again()
        self._prepared_for = [*self.policy.parameters()]
        run = self.run_state
        if run.latest_weights and run.best_weights and self._holds(run.best_weights):
            self.policy.load_state_dict(run.latest_weights)
        run.latest_weights = None

    def during_training(self, steps: int) -> AbstractContextManager[object]:
        """A block around one call of `train`, for what must not outlive it, such as another process."""
        return nullcontext()

    def greedy_pilot(self, rows: int) -> Pilot | None:
        """What acts as the policy does in evaluation, up to rounding, and can do so in a worker."""
        return None

    def _holds(self, weights: Tensors) -> bool:
        """False if the user has put other weights in the policy, which learning should then start from."""
        parameters = self.policy.named_parameters()
        return all(torch.equal(parameter.cpu(), weights[name]) for name, parameter in parameters)

    def _has_new_parameters(self) -> bool:
        """`load_state_dict(assign=True)` and a move to another device leave the optimisers with the old ones."""
        is_moved = self.policy.device.type != self.team.device.type
        return is_moved or list(map(id, self.policy.parameters())) != list(map(id, self._prepared_for or ()))

    def _prepare_again(self) -> None:
        states = {name: part.state_dict() for name, part in self.learning_state().items()}
        self.team = replace(self.team, device=self.policy.device)
        self.prepare()
        for name, part in self.learning_state().items():
            part.load_state_dict(states[name])
