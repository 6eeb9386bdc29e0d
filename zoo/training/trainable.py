"""What the training loop asks of an agent."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from zoo.base.team import Team
from zoo.collect.collector import Collector
from zoo.errors import UsageError
from zoo.models.model import Model, PolicyT, SettingsT, Setup
from zoo.policy import Tensors
from zoo.settings import differences
from zoo.training.state import Figure, RunState


class Budget(NamedTuple):
    """Environment steps, counted over all processes."""

    spent: int
    total: int
    """Where this call of `train` ends."""
    progress: float
    """Where schedules stand, from 0 to 1. In a run of one call, it is spent / total."""

    @property
    def remaining(self) -> int:
        return self.total - self.spent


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
        self.open_environments: Any = None
        """The training loop's, if the last call of `train` left them open for the next."""
        self.has_new_rewards = False
        """Whether the task has changed since the scale of its rewards was chosen."""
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
            self._prepare_with(self._learning_states())
        self._prepared_for = [*self.policy.parameters()]
        run = self.run_state
        if run.latest_weights and run.best_weights and self._holds(run.best_weights):
            self.policy.load_state_dict(run.latest_weights)
        run.latest_weights = None

    def close_training_environments(self) -> None:
        if self.open_environments:
            self.open_environments.close()
        self.open_environments = None

    def close(self) -> None:
        self.close_training_environments()
        super().close()

    def forget_rewards(self) -> None:
        """For a task that has changed: let go of the old rewards' scale."""
        self.has_new_rewards = True
        self.policy.forget_returns()

    def forget_experience(self) -> None:
        """Empty the replay buffer, if there is one."""
        if buffers := self.own_parts():
            self._prepare_with({name: state for name, state in self._learning_states().items() if name not in buffers})

    def own_parts(self) -> dict[str, Any]:
        """The parts of the learning state that differ between a run's processes, such as a replay buffer."""
        return {name: part for name, part in self.learning_state().items() if getattr(part, "is_per_process", False)}

    def _change_settings(self, settings: SettingsT) -> None:
        before = self.settings
        super()._change_settings(settings)
        self.close_training_environments()
        if self._prepared_for is None:
            return
        states = self._learning_states()
        try:
            if self.own_parts() and settings.environments != before.environments:
                raise ValueError("a replay buffer has a column for each environment")
            self._prepare_with(states)
        except (LookupError, RuntimeError, TypeError, ValueError) as error:
            super()._change_settings(before)
            self._prepare_with(states)
            raise UsageError(
                f"{' or '.join(differences(before, settings))} cannot change once training has begun. Save the model, "
                "and make a new agent with start_from."
            ) from error

    def _holds(self, weights: Tensors) -> bool:
        """False if the user has put other weights in the policy, which learning should then start from."""
        parameters = self.policy.named_parameters()
        return all(torch.equal(parameter.cpu(), weights[name]) for name, parameter in parameters)

    def _has_new_parameters(self) -> bool:
        """`load_state_dict(assign=True)` and a move to another device leave the optimisers with the old ones."""
        is_moved = self.policy.device.type != self.team.device.type
        return is_moved or list(map(id, self.policy.parameters())) != list(map(id, self._prepared_for or ()))

    def _learning_states(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self.learning_state().items()}

    def _prepare_with(self, states: Mapping[str, Any]) -> None:
        self.team = replace(self.team, device=self.policy.device)
        self.prepare()
        for name, part in self.learning_state().items():
            if name in states:
                part.load_state_dict(states[name])
