"""`sac`'s gradients without autograd, for the usual networks.

The losses in `SAC` define what is learned. These are their derivatives, and tests compare the two.
"""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from zoo.nn.backpropagation import Backpropagation, relu_backward
from zoo.nn.encoders import runs_users_code
from zoo.nn.heads import SQUASHED_LOG_STD_RANGE, squashed_gaussian
from zoo.offpolicy.transitions import Transitions
from zoo_agents.sac.critics import TwinCritics
from zoo_agents.sac.policy import SoftPolicy


class _Twins:
    """`TwinCritics` with ReLU. Each `backward` or `lower_slopes` belongs to the `forward` before it."""

    def __init__(self, critics: TwinCritics) -> None:
        self._weights = [weight.detach() for weight in critics.weights]
        self._biases = [bias.detach() for bias in critics.biases]
        self._layer_inputs: list[Tensor] = []

    def forward(self, states: Tensor, actions: Tensor) -> Tensor:
        values = torch.cat([states, actions], -1).expand(2, -1, -1)
        self._layer_inputs = [values]
        for weight, bias in zip(self._weights[:-1], self._biases[:-1], strict=True):
            values = torch.baddbmm(bias, values, weight).relu_()
            self._layer_inputs.append(values)
        # Transposed, since a batched product with a single column is slow.
        return torch.baddbmm(self._biases[-1], self._weights[-1].mT, values.mT)[:, 0]

    def backward(self, gradient: Tensor) -> list[Tensor]:
        """From the loss's gradient at the values to its gradient for each weight, and then each bias."""
        gradient = gradient[:, None]
        weight_gradients = [(gradient @ self._layer_inputs[-1]).mT]
        bias_gradients = [gradient.sum(2, keepdim=True)]
        gradient = gradient.mT * self._weights[-1].mT
        for layer in reversed(range(len(self._weights) - 1)):
            gradient = relu_backward(gradient, self._layer_inputs[layer + 1])
            weight_gradients.insert(0, self._layer_inputs[layer].mT @ gradient)
            bias_gradients.insert(0, gradient.sum(1, keepdim=True))
            if layer:
                gradient = gradient @ self._weights[layer].mT
        return weight_gradients + bias_gradients

    def lower_slopes(self, lower_twins: Tensor) -> Tensor:
        """The slope of each row's value at its inputs. It goes back through one twin, where autograd takes both."""
        slopes = torch.empty_like(self._layer_inputs[0][0])
        for twin in range(2):
            rows = (lower_twins == twin).nonzero()[:, 0]
            gradient = self._weights[-1][twin].T.repeat(len(rows), 1)
            for layer in reversed(range(len(self._weights) - 1)):
                outputs = self._layer_inputs[layer + 1][twin].index_select(0, rows)
                gradient = relu_backward(gradient, outputs) @ self._weights[layer][twin].T
            slopes.index_copy_(0, rows, gradient)
        return slopes


class DirectGradients:
    @classmethod
    def if_possible(cls, policy: SoftPolicy, trained: Sequence[Tensor]) -> Self | None:
        """The `trained` weights must be all of the actor and the critics, and none of an encoder."""
        critics = policy.critics
        acting = [*policy.body.parameters(), *policy.output.parameters(), policy.log_temperature]
        trains_these = list(map(id, trained)) == list(map(id, [*acting, *critics.parameters()]))
        has_relu_twins = type(critics) is TwinCritics and critics.activation is torch.relu_
        is_plain = type(policy) is SoftPolicy and has_relu_twins and trains_these and not policy.mean_clip
        return cls(policy) if is_plain and policy.device.type == "cpu" and not runs_users_code(policy) else None

    def __init__(self, policy: SoftPolicy) -> None:
        assert isinstance(policy.critics, TwinCritics) and isinstance(policy.slow_critics, TwinCritics)
        self.actor = Backpropagation(policy.body, policy.output)
        self.critics = _Twins(policy.critics)
        self.slow_critics = _Twins(policy.slow_critics)

    def of_critics(
        self, states: Tensor, next_states: Tensor, batch: Transitions, temperature: Tensor
    ) -> tuple[list[Tensor], Tensor]:
        """The gradients, and the loss."""
        next_actions, next_log_probs = squashed_gaussian(self.actor.forward(next_states))
        next_values = self.slow_critics.forward(next_states, next_actions).amin(0)
        targets = torch.addcmul(batch.reward, batch.discount, next_values - temperature * next_log_probs)
        errors = self.critics.forward(states, batch.action) - targets
        return self.critics.backward(errors * (2 / errors.numel())), errors.square().mean()

    def of_actor(self, states: Tensor, temperature: Tensor) -> tuple[list[Tensor], Tensor, Tensor]:
        """The gradients, the mean value and the entropy."""
        outputs = self.actor.forward(states)
        mean, log_std = outputs.chunk(2, -1)
        noise = torch.randn_like(mean)
        actions, log_probs = squashed_gaussian(outputs, noise)
        values, lower_twins = self.critics.forward(states, actions).min(0)
        slopes = self.critics.lower_slopes(lower_twins)[:, states.shape[1] :]

        # Before the tanh, the log-probability has a slope of 2·action, and the action one of 1 − action².
        at_mean = 2 * temperature * actions - slopes * (1 - actions.square())
        clamped = log_std.clamp(*SQUASHED_LOG_STD_RANGE)
        at_log_std = (at_mean * noise * clamped.exp() - temperature) * (clamped == log_std)
        gradient = torch.cat([at_mean, at_log_std], -1) / len(states)
        return self.actor.backward(gradient), values.mean(), -log_probs.mean()
