"""From a critic's outputs to values, in standardised units, and the loss that trains them."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class ScalarValue(nn.Module):
    def __init__(self, components: int) -> None:
        super().__init__()
        self.size = components

    def forward(self, outputs: Tensor) -> Tensor:
        return outputs

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.mse_loss(outputs, targets, reduction="none")


class HistogramValue(nn.Module):
    """HL-Gauss (arXiv 2403.03950): a softmax over equal bins, trained towards a Gaussian two bins wide."""

    REACH = 6.0
    """The support, in standard deviations of the returns either side of their mean, so no task needs its own."""

    edges: Tensor

    def __init__(self, components: int, bins: int) -> None:
        super().__init__()
        self.size, self.bins = components * bins, bins
        self.register_buffer("edges", torch.linspace(-self.REACH, self.REACH, bins + 1, device="cpu"), persistent=False)

    def forward(self, outputs: Tensor) -> Tensor:
        return outputs.unflatten(-1, (-1, self.bins)).softmax(-1) @ ((self.edges[1:] + self.edges[:-1]) / 2)

    def histogram(self, targets: Tensor) -> Tensor:
        spread = 2 * (2 * self.REACH / self.bins)
        below = torch.special.ndtr((self.edges - targets.clamp(-self.REACH, self.REACH).unsqueeze(-1)) / spread)
        return below.diff(dim=-1) / (below[..., -1:] - below[..., :1])

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return -(self.histogram(targets) * outputs.unflatten(-1, (-1, self.bins)).log_softmax(-1)).sum(-1)
