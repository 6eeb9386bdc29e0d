"""PPO's gradients without autograd, for the usual networks and losses. An update then takes two thirds of the time.

`PPOUpdate.loss` and `value_losses` define what is learned. These are their derivatives, and tests compare the two.
"""

from collections.abc import Callable, Sequence
from typing import Generic, Self

import torch
from torch import Tensor

from zoo.losses import bounds_slope, ppo_slope
from zoo.nn.backpropagation import Backpropagation
from zoo.nn.encoders import runs_users_code
from zoo.nn.heads import ActionHead
from zoo.nn.optimiser import FlatAdam
from zoo.onpolicy.batch import Samples
from zoo.onpolicy.policy import ActorCritic, Network
from zoo.onpolicy.ppo import BatchT
from zoo.onpolicy.settings import OnPolicySettings
from zoo.spaces.masks import MASK


def _is_plain(network: Network, extra: Sequence[Tensor], optimiser: FlatAdam, settings: OnPolicySettings) -> bool:
    """Whether the optimiser trains the network's MLP, its output layer and the `extra` weights, and nothing else."""
    if settings.precision != "float32" or network.core or not Backpropagation.suits(network.body):
        return False
    expected = [*network.body.parameters(), *network.output.parameters(), *extra]
    return list(map(id, expected)) == list(map(id, optimiser.parameters))


def _body_inputs(network: Network, minibatch: Samples, condition: Tensor | None) -> Tensor:
    features = network.encoder.forward(minibatch.inputs)
    if condition is None or not network.reads_condition:
        return features
    return torch.cat([features, condition], -1)


class DirectCritic:
    """The gradient of the mean squared error."""

    @classmethod
    def if_possible(cls, policy: ActorCritic, optimiser: FlatAdam, settings: OnPolicySettings) -> Self | None:
        assert policy.critic
        has_plain_loss = settings.critic == "mse" and settings.value_clip == "none"
        is_plain = has_plain_loss and _is_plain(policy.critic, [], optimiser, settings)
        return cls(policy.critic) if is_plain and not runs_users_code(policy) else None

    def __init__(self, critic: Network) -> None:
        self.critic = critic
        self.layers = Backpropagation(critic.body, critic.output)

    @torch.inference_mode()
    def gradients(self, minibatch: Samples, condition: Tensor | None, returns: Tensor) -> list[Tensor]:
        values = self.layers.forward(_body_inputs(self.critic, minibatch, condition))
        return self.layers.backward(values.sub_(returns).mul_(2 / returns.numel()))


class DirectActor(Generic[BatchT]):
    """The gradient of the clipped loss, for one categorical or Gaussian distribution."""

    @classmethod
    def if_possible(
        cls,
        policy: ActorCritic,
        optimiser: FlatAdam,
        settings: OnPolicySettings,
        condition_of: Callable[[BatchT], Tensor | None],
    ) -> Self | None:
        has_plain_loss = settings.loss == "ppo" and policy.head.is_plain
        is_plain = has_plain_loss and _is_plain(policy.actor, list(policy.head.parameters()), optimiser, settings)
        return cls(policy, settings, condition_of) if is_plain and not runs_users_code(policy) else None

    def __init__(
        self, policy: ActorCritic, settings: OnPolicySettings, condition_of: Callable[[BatchT], Tensor | None]
    ) -> None:
        self.actor = policy.actor
        self.head: ActionHead = policy.head
        self.settings = settings
        self.condition_of = condition_of
        self.layers = Backpropagation(policy.actor.body, policy.actor.output)
        self.log_std = next(policy.head.parameters(), None)

    @torch.inference_mode()
    def __call__(self, minibatch: BatchT, entropy_weight: float) -> tuple[Tensor, list[Tensor]]:
        """The actor's outputs, and the loss's gradient for each parameter."""
        outputs = self.layers.forward(_body_inputs(self.actor, minibatch, self.condition_of(minibatch)))
        outputs = self.head.restrict(outputs, minibatch.inputs.get(MASK))
        if self.log_std is None:
            slopes, head_gradients = self._categorical(outputs, minibatch, entropy_weight), []
        else:
            slopes, *head_gradients = self._gaussian(outputs, self.log_std, minibatch, entropy_weight)
        return outputs, self.layers.backward(slopes.div_(len(outputs))) + head_gradients

    def _categorical(self, logits: Tensor, minibatch: BatchT, entropy_weight: float) -> Tensor:
        """∂ln π(a)/∂z = onehot(a) − π, and ∂H/∂z = −π·(ln π + H)."""
        log_probs = logits.t().log_softmax(0)  # With the samples last, torch works on many of them at once.
        probabilities = log_probs.exp()
        actions = minibatch.actions.t().long()
        log_ratio = log_probs.gather(0, actions).sub_(minibatch.log_probs)
        slope = ppo_slope(log_ratio, minibatch.advantages, self.settings.clip)

        centred = log_probs.sub_((probabilities * log_probs).sum(0))
        if minibatch.entropy_scale is not None:
            centred.mul_(minibatch.entropy_scale)
        slopes = centred.mul_(entropy_weight).sub_(slope).mul_(probabilities).scatter_add_(0, actions, slope)
        return slopes.t()

    def _gaussian(self, means: Tensor, log_std: Tensor, minibatch: BatchT, entropy_weight: float) -> list[Tensor]:
        """With u = (a − μ)/σ: ∂ln π(a)/∂μ = u/σ, ∂ln π(a)/∂ln σ = u² − 1, and ∂H/∂ln σ = 1."""
        log_probs, _ = self.head.score(means, minibatch.actions)
        slope = ppo_slope(log_probs.sub_(minibatch.log_probs), minibatch.advantages, self.settings.clip)[:, None]
        std = log_std.exp()
        noise = (minibatch.actions - means).div_(std)

        slopes = (slope * noise).div_(std)
        if self.settings.bounds_loss:
            slopes.add_(bounds_slope(means), alpha=self.settings.bounds_loss)
        entropy_scale = 1 if minibatch.entropy_scale is None else minibatch.entropy_scale.mean()
        log_std_gradient = noise.square_().sub_(1).mul_(slope).mean(0) - entropy_weight * entropy_scale
        return [slopes, log_std_gradient]
