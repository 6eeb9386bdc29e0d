"""Pairs of networks that value an action in a state."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from zoo.nn.layers import ACTIVATIONS, normal

NORM_MOMENTUM = 0.01
NORM_EPSILON = 1e-3
"""Larger than usual, so that the actor cannot gain much by waking a unit that no replayed action wakes."""


class TwinCritics(nn.Module):
    """Two independent networks, computed as one batched product."""

    def __init__(self, inputs: int, hidden: Sequence[int], activation: str) -> None:
        super().__init__()
        self.hidden = hidden
        self.activation = ACTIVATIONS[activation]
        shapes = list(pairwise([inputs, *hidden, 1]))
        self.weights = nn.ParameterList(normal(2, *shape) / math.sqrt(2 * shape[0]) for shape in shapes)
        self.biases = nn.ParameterList(torch.zeros(2, 1, outputs) for _, outputs in shapes)

    def forward(self, states: Tensor, actions: Tensor) -> Tensor:
        """[B, ...] -> [2, B]"""
        values = torch.cat([states, actions], -1).expand(2, -1, -1)
        *hidden_layers, (last_weight, last_bias) = zip(self.weights, self.biases, strict=True)
        for weight, bias in hidden_layers:
            values = self.activation(torch.baddbmm(bias, values, weight))
        # A batched product with a single column is slow enough to take a tenth of the update.
        return (values * last_weight.mT).sum(-1) + last_bias[:, 0]


class TwinNorm(nn.Module):
    """Batch normalisation of [2, units, B], for each twin separately."""

    mean: Tensor
    variance: Tensor

    def __init__(self, units: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(2 * units))
        self.bias = nn.Parameter(torch.zeros(2 * units))
        self.register_buffer("mean", torch.zeros(2 * units))
        self.register_buffer("variance", torch.ones(2 * units))

    def forward(self, values: Tensor, by_batch: bool) -> Tensor:
        channels = values.flatten(0, 1)[None]
        normalised = functional.batch_norm(
            channels, self.mean, self.variance, self.weight, self.bias, by_batch, NORM_MOMENTUM, NORM_EPSILON
        )
        return normalised.view(values.shape)


class NormalisedCritics(nn.Module):
    """CrossQ's twins. The batch is the last axis, so that one call normalises both."""

    def __init__(self, inputs: int, hidden: Sequence[int], activation: str) -> None:
        super().__init__()
        self.activation = ACTIVATIONS[activation]
        shapes = list(pairwise([inputs, *hidden, 1]))
        self.weights = nn.ParameterList(normal(2, after, before) / math.sqrt(2 * before) for before, after in shapes)
        self.biases = nn.ParameterList(torch.zeros(2, after, 1) for _, after in shapes)
        self.norms = nn.ModuleList(TwinNorm(units) for units in hidden)

    def forward(self, states: Tensor, actions: Tensor, by_batch: bool = False) -> Tensor:
        """[B, ...] -> [2, B]. `by_batch` normalises by this batch's statistics, and adds them to the running ones."""
        values = torch.cat([states, actions], -1).T.expand(2, -1, -1)
        for weight, bias, norm in zip(self.weights, self.biases, [*self.norms, None], strict=True):
            values = torch.baddbmm(bias, weight, values)
            if norm:
                values = norm(self.activation(values), by_batch)
        return values.squeeze(1)
