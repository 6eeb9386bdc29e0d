"""The PPO update (arXiv 1707.06347), which every on-policy agent uses. Start reading at `PPOUpdate.update`."""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from zoo.base.team import Team
from zoo.losses import POLICY_LOSSES, approximate_kl
from zoo.nn.heads import ActionHead
from zoo.nn.optimiser import FlatAdam
from zoo.onpolicy.batch import Batch
from zoo.onpolicy.settings import UpdateSettings

BatchT = TypeVar("BatchT", bound=Batch)

ADAPTIVE_RATES = (1e-6, 1e-2)
ADVANTAGE_MOMENTUM = 0.5


class Prediction(NamedTuple):
    """What the networks make of a minibatch."""

    outputs: Tensor
    """The parameters of the action distribution: logits, or means."""
    value_loss: Tensor | None = None
    """For each step, if the critic shares weights with the actor. A separate critic is trained by `CriticUpdate`."""
    auxiliary_loss: Tensor | None = None
    """One number, for whatever else the agent learns at the same time."""


class Loss(NamedTuple):
    total: Tensor
    """One number. The other two are for each step."""
    log_ratio: Tensor
    entropy: Tensor


class Statistics(NamedTuple):
    """Means over the last epoch."""

    policy_loss: float
    kl: float
    clip_fraction: float
    entropy: float
    grad_norm: float


class PPOUpdate(ABC, Generic[BatchT]):
    """A subclass says how its networks read a minibatch."""

    def __init__(self, head: ActionHead, optimiser: FlatAdam, settings: UpdateSettings, team: Team) -> None:
        self.head = head
        self.optimiser = optimiser
        self.settings = settings
        self.team = team
        self.adaptive_rate = settings.learning_rate
        self.advantage_moments: list[float] = []

    @abstractmethod
    def predict(self, minibatch: BatchT) -> Prediction: ...

    def after_step(self) -> None:
        """Called after each gradient step, for averaged copies and constraints."""

    def update(self, batch: BatchT, progress: float, portion: float = 1) -> dict[str, float]:
        """Take several epochs of gradient steps on a batch.

        `progress` runs from 0 to 1 over the whole run. `portion` is below 1 if the budget cut the cycle short.
        """
        settings = self.settings
        batch = replace(batch, advantages=self._normalised_advantages(batch))
        batch = replace(batch, importance=None, curiosity=None, curiosity_share=None)  # No need to shuffle these.
        pace = batch.pace(settings.minibatch, settings.epochs, portion, self.team)
        entropy_weight = scheduled(settings.entropy, settings.entropy_schedule, progress)
        watches_kl = settings.schedule == "adaptive" or settings.stop_kl > 0

        for epoch in range(1, pace.epochs + 1):
            learning_rate = self._learning_rate(progress)
            is_measured = watches_kl or epoch == pace.epochs
            measures = []
            for minibatch in batch.minibatches(pace.minibatches):
                loss = self.loss(minibatch, self.predict(minibatch), entropy_weight)
                grad_norm = self.optimiser.minimise(loss.total, pace.rate * learning_rate)
                self.after_step()
                if is_measured:
                    measures.append(self._measure(minibatch, loss, grad_norm))

            if is_measured:
                statistics = Statistics(*self.team.mean(torch.stack(measures).mean(0)).tolist())
                if settings.schedule == "adaptive" and pace.rate == 1:
                    self.adaptive_rate = adapted_rate(learning_rate, statistics.kl, settings.adaptive_kl)
                if settings.stop_kl and statistics.kl > 1.5 * settings.stop_kl:
                    break
        return statistics._asdict() | {"learning_rate": learning_rate, "epochs": epoch}

    def loss(self, minibatch: BatchT, prediction: Prediction, entropy_weight: float) -> Loss:
        settings = self.settings
        policy_loss = POLICY_LOSSES[settings.loss]  # By default −min(ratio·A, clip(ratio, 1 ± ε)·A).
        log_probs, entropy = self.head.score(prediction.outputs, minibatch.actions)
        log_ratio = log_probs - minibatch.log_probs

        losses = policy_loss(log_ratio, minibatch.advantages, settings.clip)
        if entropy_weight:
            bonus = entropy if minibatch.entropy_scale is None else entropy * minibatch.entropy_scale
            losses = losses.sub(bonus, alpha=entropy_weight)
        if settings.bounds_loss:
            losses = losses + settings.bounds_loss * self.head.overshoot(prediction.outputs)
        if prediction.value_loss is not None:
            losses = losses + prediction.value_loss
        total = minibatch.mean(losses)
        if prediction.auxiliary_loss is not None:
            total = total + prediction.auxiliary_loss
        return Loss(total, log_ratio, entropy)

    def _normalised_advantages(self, batch: BatchT) -> Tensor:
        advantages = batch.advantages
        if self.settings.normalise_advantages != "none":
            mean, variance = self._update_advantage_moments(batch)
            advantages = (advantages - mean) / (math.sqrt(variance) + 1e-6 * abs(mean) + 1e-20)
        if batch.curiosity is not None and batch.curiosity_share is not None:
            advantages = advantages.lerp(batch.curiosity, batch.curiosity_share)
        return advantages if batch.importance is None else advantages * batch.importance

    def _update_advantage_moments(self, batch: BatchT) -> list[float]:
        """The mean and variance over every process: of this batch, or moving ones."""
        mean = self.team.mean(batch.mean(batch.advantages))
        variance = self.team.mean(batch.mean((batch.advantages - mean).square()))
        moments = [float(mean), float(variance)]
        if self.settings.normalise_advantages == "moving" and self.advantage_moments:
            pairs = zip(self.advantage_moments, moments, strict=True)
            moments = [ADVANTAGE_MOMENTUM * old + (1 - ADVANTAGE_MOMENTUM) * new for old, new in pairs]
        self.advantage_moments = moments
        return moments

    def _learning_rate(self, progress: float) -> float:
        if self.settings.schedule == "adaptive":
            return self.adaptive_rate
        return scheduled(self.settings.learning_rate, self.settings.schedule, progress)

    @torch.no_grad()
    def _measure(self, minibatch: BatchT, loss: Loss, grad_norm: Tensor) -> Tensor:
        """The fields of `Statistics` for one minibatch."""
        total, log_ratio, entropy = loss
        kl = minibatch.mean(approximate_kl(log_ratio))
        is_clipped = log_ratio.expm1().abs() > self.settings.clip
        return torch.stack([total, kl, minibatch.mean(is_clipped.float()), minibatch.mean(entropy), grad_norm])

    def state_dict(self) -> dict[str, Any]:
        rates = {"first_rate": self.settings.learning_rate, "adaptive_rate": self.adaptive_rate}
        return rates | {"advantage_moments": self.advantage_moments}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """If the `learning_rate` setting has changed, the adaptive rate starts again from it."""
        first_rate = self.settings.learning_rate
        is_changed = state.get("first_rate", first_rate) != first_rate  # Formats 1 and 2 do not say.
        self.adaptive_rate = first_rate if is_changed else float(state["adaptive_rate"])
        self.advantage_moments = [float(moment) for moment in state["advantage_moments"]]


def scheduled(value: float, schedule: str, progress: float) -> float:
    """A linear schedule falls to 0 by the end of the run."""
    return value * (1 - progress) if schedule == "linear" else value


def adapted_rate(rate: float, kl: float, target_kl: float) -> float:
    """Lower the learning rate if the policy moved too far, and raise it if it hardly moved."""
    if kl > 2 * target_kl:
        rate *= 1 / 1.5
    elif kl < target_kl / 2:
        rate *= 1.5
    lowest, highest = ADAPTIVE_RATES
    return min(max(rate, lowest), highest)
