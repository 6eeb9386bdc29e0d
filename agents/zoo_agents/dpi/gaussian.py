"""The diagonal Gaussian that the encoder and the transition model output."""

from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

from zoo.nn.layers import full_precision

MIN_STD = 0.05


class Gaussian(NamedTuple):
    """Independent along the last axis. Much lighter than torch.distributions, which matters inside a recurrence."""

    mean: Tensor
    std: Tensor

    @classmethod
    def of(cls, outputs: Tensor) -> Self:
        """From a network's outputs: the first half is the mean, and the second gives the standard deviation."""
        mean, raw_std = full_precision(outputs).chunk(2, -1)
        return cls(mean, functional.softplus(raw_std - 1) + MIN_STD)

    def sample(self) -> Tensor:
        return torch.addcmul(self.mean, self.std, torch.randn_like(self.mean))

    def detach(self) -> "Gaussian":
        return Gaussian(self.mean.detach(), self.std.detach())

    def log_density(self, values: Tensor) -> Tensor:
        """The log-density, without its constant term."""
        return -(((values - self.mean) / self.std).square() / 2 + self.std.log()).sum(-1)

    def kl(self, other: "Gaussian") -> Tensor:
        """KL(self ‖ other), summed over the last axis."""
        std_ratio = self.std / other.std
        variance_ratio = std_ratio.square()
        squared_distance = ((self.mean - other.mean) / other.std).square()
        return ((variance_ratio + squared_distance - 1) / 2 - std_ratio.log()).sum(-1)
