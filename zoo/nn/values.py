"""From a critic's outputs to values, in standardised units, and the loss that trains them."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional


class ScalarValue(nn.Module):
    """One output for each component of the reward, trained by squared error."""

    REACH = math.inf

    def __init__(self, components: int) -> None:
        super().__init__()
        self.size = components

    def forward(self, outputs: Tensor) -> Tensor:
        return outputs

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.mse_loss(outputs, targets, reduction="none")


class HistogramValue(nn.Module):
    """HL-Gauss (arXiv 2403.03950): a softmax over equal bins, trained towards a Gaussian two bins wide."""

    SUPPORT = 6.0
    """The bins cover this many standard deviations either side of the mean return."""
    REACH = 5.5
    """Returns must be standardised to lie within this. One at the very edge would be learned as too small."""

    edges: Tensor

    def __init__(self, components: int, bins: int) -> None:
        super().__init__()
        self.size = components * bins
        self.bins = bins
        edges = torch.linspace(-self.SUPPORT, self.SUPPORT, bins + 1, device="cpu")
        self.register_buffer("edges", edges, persistent=False)

    def forward(self, outputs: Tensor) -> Tensor:
        """The histogram's mean. [..., components · bins] -> [..., components]"""
        probabilities = outputs.unflatten(-1, (-1, self.bins)).softmax(-1)
        centres = (self.edges[1:] + self.edges[:-1]) / 2
        return probabilities @ centres

    def histogram(self, targets: Tensor) -> Tensor:
        """The mass in each bin of a Gaussian around each target. [...] -> [..., bins]"""
        bin_width = 2 * self.SUPPORT / self.bins
        means = targets.clamp(-self.SUPPORT, self.SUPPORT).unsqueeze(-1)
        cdf = torch.special.ndtr((self.edges - means) / (2 * bin_width))
        mass_in_support = cdf[..., -1:] - cdf[..., :1]
        return cdf.diff(dim=-1) / mass_in_support

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The cross-entropy with the targets' histograms."""
        log_probs = outputs.unflatten(-1, (-1, self.bins)).log_softmax(-1)
        return -(self.histogram(targets) * log_probs).sum(-1)
