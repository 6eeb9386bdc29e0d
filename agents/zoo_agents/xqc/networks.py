"""Networks whose units keep a constant scale, so that a learning rate keeps its meaning."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from zoo.nn.layers import ACTIVATIONS, linear
from zoo.nn.sets import Pointer, PointerOutput

MOMENTUM = 0.02
BATCH_EPSILON = 1e-3
"""Larger than usual, so that the actor cannot gain much by waking a unit that no replayed action wakes."""
EPSILON = 1e-5


class BatchNorm(nn.Module):
    """Torch's own changes its statistics unseen, so the accelerator would have to leave it out."""

    mean: Tensor
    variance: Tensor

    def __init__(self, size: int, learns: bool = True) -> None:
        super().__init__()
        self.weight: Any = nn.Parameter(torch.ones(size)) if learns else 1.0
        self.bias: Any = nn.Parameter(torch.zeros(size)) if learns else 0.0
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("variance", torch.ones(size))

    def forward(self, values: Tensor, by_batch: bool) -> Tensor:
        """`by_batch` normalises by this batch's statistics, and adds them to the running ones."""
        mean, variance = self.mean, self.variance
        if by_batch:
            mean = values.mean(0)
            variance = ((values * values).mean(0) - mean * mean).relu()
            self.mean.lerp_(mean.detach(), MOMENTUM)
            self.variance.lerp_(variance.detach(), MOMENTUM)
        scale = self.weight * (variance + BATCH_EPSILON).rsqrt()
        return values * scale + (self.bias - mean * scale)


class RowNorm(nn.Module):
    """Scales each sample on its own, so that acting and learning see the same network."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(size))
        self.bias = nn.Parameter(torch.zeros(size))

    def forward(self, values: Tensor, by_batch: bool) -> Tensor:
        values = values + self.bias
        return values * ((values * values).mean(-1, keepdim=True) + EPSILON).rsqrt() * self.weight


class Tower(nn.Module):
    """Normalised hidden layers, and an output that may point at rows."""

    def __init__(
        self,
        inputs: int,
        hidden: Sequence[int],
        outputs: int,
        activation: str,
        norm: type[BatchNorm | RowNorm],
        pointer: Pointer | None,
    ) -> None:
        super().__init__()
        sizes = [inputs, *hidden]
        self.layers = nn.ModuleList(nn.Linear(before, after, bias=False) for before, after in pairwise(sizes))
        self.norms = nn.ModuleList(norm(size) for size in hidden)
        self.activation = ACTIVATIONS[activation]
        self.points = pointer is not None
        self.output = PointerOutput(sizes[-1], outputs, 0.1, pointer) if pointer else linear(sizes[-1], outputs, 0.1)
        self.normalise_weights()

    def forward(self, values: Tensor, rows: Tensor, by_batch: bool = False, wanted: slice = slice(None)) -> Tensor:
        """The outputs for the `wanted` part of a batch. `rows` are the features of what the actions point at."""
        for layer, norm in zip(self.layers, self.norms, strict=True):
            values = self.activation(norm(layer(values), by_batch))
        return self.output(values[wanted], rows[wanted]) if self.points else self.output(values[wanted])

    @torch.no_grad()
    def normalise_weights(self) -> None:
        """Give the weights into each hidden unit a length of 1. Otherwise they grow, and learning slows down."""
        for weight in self.layers.parameters():
            if weight.ndim == 2 and weight.requires_grad and not weight.is_meta:
                weight.mul_(((weight * weight).sum(-1, keepdim=True) + 1e-12).rsqrt())
