"""Distributions of returns over evenly spaced atoms (arXiv 1707.06887)."""

import torch
from torch import Tensor

SUPPORT = 5.0
"""The atoms run from minus this to this."""


def projected(probabilities: Tensor, returns: Tensor) -> Tensor:
    """Share the probability of each return between the two nearest atoms, which keeps the mean. All [B, atoms]."""
    last = probabilities.shape[-1] - 1
    places = (returns.clamp(-SUPPORT, SUPPORT) + SUPPORT) * (last / (2 * SUPPORT))
    below = torch.where(places > 0, places, 0).floor().clamp(max=last - 1)  # A NaN must not become an index.
    upper_shares = probabilities * (places - below)
    indices = below.long()
    result = torch.zeros_like(probabilities).scatter_add(-1, indices, probabilities - upper_shares)
    return result.scatter_add(-1, indices + 1, upper_shares)
