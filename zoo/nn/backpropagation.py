"""The gradient of a plain MLP, written out. For a small network, autograd costs as much as the arithmetic."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from zoo.nn.layers import MLP


class _Activation(NamedTuple):
    """Both work in place, on their first argument."""

    forward: Callable[[Tensor], Tensor]
    backward: Callable[[Tensor, Tensor], Tensor]
    """From the gradient at the activation's outputs, and those outputs, to the gradient at its inputs."""


def relu_backward(gradient: Tensor, outputs: Tensor) -> Tensor:
    return torch.ops.aten.threshold_backward.grad_input(gradient, outputs, 0, grad_input=gradient)


def _tanh(inputs: Tensor) -> Tensor:
    """As 2σ(2x) − 1. On AMD's processors, torch's own tanh takes ten times as long as its sigmoid."""
    return inputs.mul_(2).sigmoid_().mul_(2).sub_(1)


def _tanh_backward(gradient: Tensor, outputs: Tensor) -> Tensor:
    return torch.ops.aten.tanh_backward.grad_input(gradient, outputs, grad_input=gradient)


_ACTIVATIONS: dict[Callable[[Tensor], Tensor], _Activation] = {
    torch.relu: _Activation(torch.relu_, relu_backward),
    torch.tanh: _Activation(_tanh, _tanh_backward),
}


def _weight_gradient(gradient: Tensor, inputs: Tensor) -> Tensor:
    """gradientᵀ·inputs. MKL takes several times as long over a tall, narrow result as over its transpose."""
    if inputs.shape[1] < gradient.shape[1]:
        return inputs.t().mm(gradient).t()
    return gradient.t().mm(inputs)


class Backpropagation:
    """An MLP and the output layer after it. Each `backward` belongs to the `forward` before it."""

    @staticmethod
    def suits(body: nn.Module) -> bool:
        return type(body) is MLP and body.activation in _ACTIVATIONS

    def __init__(self, body: nn.Module, output: nn.Linear) -> None:
        assert isinstance(body, MLP)
        self.parameters = [*body.parameters(), *output.parameters()]
        values = [parameter.detach() for parameter in self.parameters]
        self._weights = values[0::2]
        self._biases = values[1::2]
        self._activation = _ACTIVATIONS[body.activation]
        self._layer_inputs: list[Tensor] = []

    def forward(self, values: Tensor) -> Tensor:
        """[samples, inputs] -> [samples, outputs]"""
        self._layer_inputs = []
        for weight, bias in zip(self._weights, self._biases, strict=True):
            if self._layer_inputs:
                values = self._activation.forward(values)
            self._layer_inputs.append(values)
            values = torch.addmm(bias, values, weight.t())
        return values

    def backward(self, gradient: Tensor) -> list[Tensor]:
        """From the loss's gradient at the outputs to its gradient for each of `parameters`."""
        gradients: list[Tensor] = []
        for weight in reversed(self._weights):
            inputs = self._layer_inputs.pop()
            gradients = [_weight_gradient(gradient, inputs), gradient.sum(0), *gradients]
            if self._layer_inputs:
                gradient = self._activation.backward(gradient.mm(weight), inputs)
        return gradients
