"""From an agent's one loss to a step of each of its optimisers."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

from torch import Tensor, nn

from zoo.nn.optimiser import FlatAdam, gradients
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
    steps = zip(stepping, gradients(total, stepping), rates.values(), strict=True)
    norms = [optimiser.descend(own, rate) for optimiser, own, rate in steps]
    means = {name: values.detach().float().mean() for name, values in metrics.items()}
    return means | {"loss": total.detach(), "grad_norm": norms[0]}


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
