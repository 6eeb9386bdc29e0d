"""The critic's targets and loss, and the update of one that shares no weights with the actor."""

from dataclasses import dataclass, replace
from functools import partial

from torch import Tensor

from zoo.base.team import Team
from zoo.losses import VALUE_CLIPS, explained_variance
from zoo.nn.layers import PolyakAverage, full_precision, mixed_precision
from zoo.nn.soap import OPTIMISERS
from zoo.onpolicy.batch import Batch, Samples
from zoo.onpolicy.policy import ActorCritic
from zoo.onpolicy.ppo import BatchT, scheduled
from zoo.onpolicy.settings import OnPolicySettings


@dataclass(frozen=True, kw_only=True)
class CriticBatch(Samples):
    conditions: Tensor | None
    returns: Tensor
    values: Tensor | None


class CriticUpdate:
    def __init__(self, policy: ActorCritic, settings: OnPolicySettings, team: Team) -> None:
        assert policy.critic
        self.policy = policy
        self.critic = policy.critic
        self.settings = settings
        self.team = team
        kind = OPTIMISERS[settings.optimiser]
        self.optimiser = kind(self.critic.parameters(), settings.max_grad_norm, team, settings.weight_decay)
        self.average = policy.slow_critic and PolyakAverage(policy.slow_critic, self.critic, settings.slow_critic)

    def update(self, batch: Batch, progress: float, portion: float) -> None:
        """Regress the values on the returns, for several epochs."""
        settings = self.settings
        batch = with_standardised_targets(batch, self.policy, settings, self.team)
        assert batch.returns is not None
        targets = CriticBatch(
            inputs={key: batch.inputs[key] for key in self.critic.input_keys},
            memory=batch.memory,
            valid=batch.valid,
            conditions=batch.conditions,
            returns=batch.returns,
            values=batch.values,
        )
        size = settings.critic_minibatch or settings.minibatch
        pace = targets.pace(size, settings.critic_epochs or settings.epochs, portion, self.team)
        learning_rate = scheduled(settings.critic_learning_rate or settings.learning_rate, settings.schedule, progress)

        for _ in range(pace.epochs):
            for minibatch in targets.minibatches(pace.minibatches):
                self.optimiser.minimise(self.loss(minibatch), pace.rate * learning_rate)
                if self.average:
                    self.average.step()

    def loss(self, minibatch: CriticBatch) -> Tensor:
        with mixed_precision(self.team.device, self.settings.precision):
            features = self.critic.features(minibatch.inputs, minibatch.memory)
            outputs = full_precision(self.critic(features, minibatch.conditions))
        return minibatch.mean(value_losses(outputs, minibatch, self.policy, self.settings))


def with_standardised_targets(batch: BatchT, policy: ActorCritic, settings: OnPolicySettings, team: Team) -> BatchT:
    """The critic learns in units of the returns' running mean and standard deviation.

    The old values are kept only if the loss is clipped around them.
    """
    assert batch.values is not None and batch.returns is not None
    moments = policy.returns
    if settings.normalise_values:
        moments.update(batch.where_valid(batch.returns), team)
    values = None if settings.value_clip == "none" else moments.standardise(batch.values)
    return replace(batch, returns=moments.standardise(batch.returns), values=values)


def value_losses(
    outputs: Tensor, minibatch: Batch | CriticBatch, policy: ActorCritic, settings: OnPolicySettings
) -> Tensor:
    """For each step and each component of the reward."""
    assert minibatch.returns is not None
    head = policy.value_head
    if minibatch.values is None:
        return head.loss(outputs, minibatch.returns)
    clipped_loss = VALUE_CLIPS[settings.value_clip]
    width = settings.value_clip_width
    return clipped_loss(partial(head.loss, outputs), head(outputs), minibatch.values, minibatch.returns, width)


def value_metrics(batch: Batch) -> dict[str, float]:
    """How well the critic predicted a batch's returns before it trained on them."""
    assert batch.values is not None and batch.returns is not None
    values = batch.where_valid(batch.values)
    returns = batch.where_valid(batch.returns)
    return {
        "explained_variance": float(explained_variance(values, returns)),
        "value_error": float((values - returns).abs().mean()),
    }
