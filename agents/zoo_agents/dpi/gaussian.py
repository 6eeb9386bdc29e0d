from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

from zoo.nn.layers import full_precision

LEAST_STD = 0.05


class Gaussian(NamedTuple):
    """Independent along the last axis. Much lighter than torch.distributions, which matters inside a recurrence."""

    mean: Tensor
    std: Tensor

    @classmethod
    def of(cls, outputs: Tensor) -> Self:
        mean, spread = full_precision(outputs).chunk(2, -1)
        return cls(mean, functional.softplus(spread - 1) + LEAST_STD)

    def sample(self) -> Tensor:
        return torch.addcmul(self.mean, self.std, torch.randn_like(self.mean))

    def detach(self) -> "Gaussian":
        return Gaussian(self.mean.detach(), self.std.detach())

    def log_density(self, values: Tensor) -> Tensor:
        """But for a constant."""
        return -(((values - self.mean) / self.std).square() / 2 + self.std.log()).sum(-1)

    def kl(self, other: "Gaussian") -> Tensor:
        ratio = self.std / other.std
        return ((ratio.square() + ((self.mean - other.mean) / other.std).square() - 1) / 2 - ratio.log()).sum(-1)
