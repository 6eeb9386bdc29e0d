"""From an agent's one loss to a step of each of its optimisers."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from typing import TypeVar

import torch
from torch import Tensor, nn

from zoo.nn.optimiser import FlatAdam
from zoo.policy import Tensors

BatchT = TypeVar("BatchT")
Rates = Mapping[str, float]
"""A learning rate for each optimiser that is to take a step, by its name."""


def minimise(
    loss: Callable[[BatchT, Tensors], Tensor], batch: BatchT, optimisers: Mapping[str, FlatAdam], rates: Rates
) -> Tensors:
    """Differentiate `loss(batch, metrics)` once, and let each optimiser in `rates` apply its weights' gradient.

    It gives the mean of whatever the loss put in `metrics`, the `loss`, and the first optimiser's `grad_norm`.
    """
    metrics: Tensors = {}
    total = loss(batch, metrics)
    stepping = [optimisers[name] for name in rates]
    gradients = iter(_gradients(total, stepping))
    norms = [
        optimiser.descend(list(islice(gradients, len(optimiser.parameters))), rate)
        for optimiser, rate in zip(stepping, rates.values(), strict=True)
    ]
    means = {name: values.detach().float().mean() for name, values in metrics.items()}
    return means | {"loss": total.detach(), "grad_norm": norms[0]}


def _gradients(loss: Tensor, optimisers: list[FlatAdam]) -> Iterable[Tensor]:
    for optimiser in optimisers:
        if optimiser._requires_grad() != optimiser._is_trained:
            optimiser.reset()
    weights = [weight for optimiser in optimisers for weight in optimiser.parameters]
    reads_only_frozen = not loss.requires_grad and not all(all(optimiser._is_trained) for optimiser in optimisers)
    if reads_only_frozen or not weights:
        return [torch.zeros_like(weight) for weight in weights]
    return torch.autograd.grad(loss, weights, allow_unused=True, materialize_grads=True)


@contextmanager
def stop_gradient(*networks: nn.Module) -> Iterator[None]:
    """In this block, gradients pass through these networks to their inputs, but do not reach their weights."""
    weights = [weight for network in networks for weight in network.parameters() if weight.requires_grad]
    for weight in weights:
        weight.requires_grad_(False)
    try:
        yield
    finally:
        for weight in weights:
            weight.requires_grad_(True)


def with_the_rest(
    weights: Iterable[nn.Parameter], policy: nn.Module, but: Iterable[nn.Module | None]
) -> list[nn.Parameter]:
    """These weights, and then all of the policy's others `but` some networks', so that one that a user adds learns."""
    excluded = {weight for network in but if network is not None for weight in network.parameters()}
    rest = [weight for weight in policy.parameters() if weight not in excluded]
    return list(dict.fromkeys([*weights, *rest]))
