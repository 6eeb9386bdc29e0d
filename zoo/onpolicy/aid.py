"""Where help with exploring may step into a cycle. The aids themselves are in zoo/exploration/."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from torch import Tensor

from zoo.agent import Budget
from zoo.collect.collector import Collector
from zoo.collect.rollout import Rollout
from zoo.onpolicy.batch import Batch

if TYPE_CHECKING:
    from zoo.onpolicy.agent import ActorCriticAgent


class Aid:
    """Each cycle calls these in order. An aid that has a `state_dict` is saved with the run."""

    helps_trained_policy = False
    """Whether it also serves after fine-tuning or cloning. Most would only undo what such a policy starts with."""
    waits_for_need = True
    """Whether `exploration_help=when_needed` holds it back."""

    def __init__(self, agent: "ActorCriticAgent[Any, Any]") -> None:
        self.agent = agent

    @property
    def sees_need(self) -> bool:
        """False holds back the aids that wait for a need."""
        return True

    def before_rollout(self, collector: Collector, budget: Budget) -> None:
        """It may play in the environments, and change the policy."""

    def change_noise(self, noise: Iterator[Tensor], budget: Budget) -> Iterator[Tensor]:
        """The uniform numbers from which actions are sampled, in blocks of [steps, rows, outputs]."""
        return noise

    def after_rollout(self, collector: Collector, rollout: Rollout, budget: Budget) -> None:
        """It may restart environments."""

    def change_batch(self, batch: Batch, rollout: Rollout, budget: Budget) -> Batch:
        """The batch has the rollout's shape, [T, N], and its advantages are normalised."""
        return batch

    def after_update(self, budget: Budget) -> dict[str, float]:
        """It gives metrics."""
        return {}
