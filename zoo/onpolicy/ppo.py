"""The PPO update (arXiv 1707.06347), which every on-policy agent uses. Start reading at `OnPolicyAgent.update`."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from zoo.agent import Agent
from zoo.losses import POLICY_LOSSES, approximate_kl
from zoo.models.model import PolicyT, SettingsT
from zoo.nn.gradients import Rates, minimise
from zoo.nn.heads import ActionHead
from zoo.nn.optimiser import FlatAdam
from zoo.onpolicy.batch import Batch, BatchT
from zoo.onpolicy.settings import UpdateSettings
from zoo.policy import Tensors

ADAPTIVE_RATES = (1e-6, 1e-2)
ADVANTAGE_MOMENTUM = 0.5


@dataclass
class UpdateState:
    """What one update hands to the next."""

    settings: UpdateSettings
    optimisers: Mapping[str, FlatAdam]
    adaptive_rate: float
    advantage_moments: list[float] = field(default_factory=list)
    """The mean and the variance."""

    def state_dict(self) -> dict[str, Any]:
        rates = {"first_rate": self.settings.learning_rate, "adaptive_rate": self.adaptive_rate}
        optimisers = {f"{name}_optimiser": optimiser.state_dict() for name, optimiser in self.optimisers.items()}
        return rates | optimisers | {"advantage_moments": self.advantage_moments}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """If the `learning_rate` setting has changed, the adaptive rate starts again from it."""
        first_rate = self.settings.learning_rate
        is_changed = state.get("first_rate", first_rate) != first_rate  # Formats 1 and 2 do not say.
        self.adaptive_rate = first_rate if is_changed else float(state["adaptive_rate"])
        self.advantage_moments = [float(moment) for moment in state["advantage_moments"]]
        for name, optimiser in self.optimisers.items():
            optimiser.load_state_dict(state[f"{name}_optimiser"])


class OnPolicyAgent(Agent[SettingsT, PolicyT]):
    """A subclass collects rollouts, makes batches of them, and writes `make_optimisers` and `loss`."""

    policy_parts = ("encoder",)
    settings: Any

    @abstractmethod
    def make_optimisers(self) -> dict[str, FlatAdam]:
        """One of them is named `actor`."""

    @abstractmethod
    def loss(self, batch: Any, metrics: Tensors) -> Tensor:
        """The one number that learning minimises, on a minibatch."""

    def prepare(self) -> None:
        self.optimisers = self.make_optimisers()
        self.accelerated_step = self.accelerated("learning", self.gradient_step)
        self.update_state = UpdateState(self.settings, self.optimisers, self.settings.learning_rate)

    def learning_state(self) -> dict[str, Any]:
        return {"learner": self.update_state}

    def update(self, batch: Batch, progress: float, portion: float) -> dict[str, float]:
        """Take several epochs of gradient steps on a batch, and give the means of the last one's metrics.

        `progress` runs from 0 to 1 over the whole run. `portion` is below 1 if the budget cut the cycle short.
        """
        settings = self.settings
        batch = replace(batch, entropy_weight=batch.entropy_weight * decay(settings.entropy_schedule, progress))
        pace = batch.pace(settings.minibatch, settings.epochs, portion, self.team)

        for epoch in range(1, pace.epochs + 1):
            rates = self.learning_rates(progress)
            paced_rates = {name: pace.rate * rate for name, rate in rates.items()}
            minibatches = batch.minibatches(pace.minibatches, settings.minibatch)
            steps = [self.accelerated_step(minibatch, paced_rates) for minibatch in minibatches]

            metrics = self._means(steps) | {"learning_rate": rates["actor"], "epochs": epoch}
            if settings.schedule == "adaptive" and pace.rate == 1:
                self.update_state.adaptive_rate = adapted_rate(rates["actor"], metrics["kl"], settings.adaptive_kl)
            if settings.stop_kl and metrics["kl"] > 1.5 * settings.stop_kl:
                break
        return metrics

    def gradient_step(self, batch: Batch, rates: Rates) -> Tensors:
        """One step down the gradient of `loss`, by the optimisers in `rates`. It gives the metrics."""
        return minimise(self.loss, batch, self.optimisers, rates)

    def policy_loss(self, head: ActionHead, outputs: Tensor, batch: Batch, metrics: Tensors) -> Tensor:
        """The clipped objective and the entropy bonus. `outputs` are the action distribution's logits or means."""
        settings = self.settings
        log_probs, entropy = head.score(outputs, batch.actions)
        log_ratio = log_probs - batch.log_probs

        objective = POLICY_LOSSES[settings.loss]  # By default −min(ratio·A, clip(ratio, 1 ± ε)·A).
        losses = objective(log_ratio, batch.advantages, settings.clip) - batch.entropy_weight * entropy
        if settings.bounds_loss:
            losses = losses + settings.bounds_loss * head.overshoot(outputs)

        metrics["policy_loss"] = batch.mean(losses)
        metrics["kl"] = batch.mean(approximate_kl(log_ratio))
        metrics["clip_fraction"] = batch.mean((log_ratio.expm1().abs() > settings.clip).float())
        metrics["entropy"] = batch.mean(entropy)
        return metrics["policy_loss"]

    def learning_rates(self, progress: float) -> dict[str, float]:
        """For each optimiser that steps in `update`."""
        if self.settings.schedule == "adaptive":
            return {"actor": self.update_state.adaptive_rate}
        return {"actor": self.settings.learning_rate * decay(self.settings.schedule, progress)}

    def with_normalised_advantages(self, batch: BatchT) -> BatchT:
        """By the mean and variance over every process: of this batch, or moving ones."""
        mean = self.team.mean(batch.mean(batch.advantages))
        variance = self.team.mean(batch.mean((batch.advantages - mean).square()))
        moments = [float(mean), float(variance)]
        if self.settings.normalise_advantages == "moving" and self.update_state.advantage_moments:
            pairs = zip(self.update_state.advantage_moments, moments, strict=True)
            moments = [ADVANTAGE_MOMENTUM * old + (1 - ADVANTAGE_MOMENTUM) * new for old, new in pairs]
        self.update_state.advantage_moments = moments
        return replace(batch, advantages=self.normalised(batch.advantages))

    def normalised(self, advantages: Tensor) -> Tensor:
        """On the scale of the latest batch's advantages."""
        if self.settings.normalise_advantages == "none":
            return advantages
        mean, variance = self.update_state.advantage_moments
        return (advantages - mean) / (math.sqrt(variance) + 1e-6 * abs(mean) + 1e-20)

    def _means(self, steps: Sequence[Tensors]) -> dict[str, float]:
        """Over the gradient steps of every process."""
        table = torch.stack([torch.stack(list(step.values())) for step in steps])
        return dict(zip(steps[0], self.team.mean(table.mean(0)).tolist(), strict=True))


def decay(schedule: str, progress: float) -> float:
    """What a scheduled number is multiplied by. A linear schedule falls to 0 by the end of the run."""
    return 1 - progress if schedule == "linear" else 1


def adapted_rate(rate: float, kl: float, target_kl: float) -> float:
    """Lower the learning rate if the policy moved too far, and raise it if it hardly moved."""
    if kl > 2 * target_kl:
        rate /= 1.5
    elif kl < target_kl / 2:
        rate *= 1.5
    lowest, highest = ADAPTIVE_RATES
    return min(max(rate, lowest), highest)
