"""Two bounds on mutual information, in nats. Inputs are [B, T, size], and `real` [B, T] is false for padding."""

import torch
from torch import Tensor, nn

from zoo.nn.heads import ILLEGAL_LOGIT
from zoo.nn.layers import MLP, linear
from zoo_agents.dpi.gaussian import Gaussian


def masked_mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / weights.sum().clamp(min=1e-6)


class Club(nn.Module):
    """An upper bound on I(x; y), once the Gaussian c(y | x) has been fitted (arXiv 2006.12013)."""

    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        self.body = MLP(size, [width], "silu")
        self.output = linear(width, 2 * size, 0.1)

    def forward(self, x: Tensor) -> Gaussian:
        return Gaussian.of(self.output(self.body(x)))

    def fitting_loss(self, x: Tensor, y: Tensor, real: Tensor) -> Tensor:
        """The negative log-likelihood that fits c. It sends no gradient to x or y."""
        return -masked_mean(self(x.detach()).log_density(y.detach()), real)

    def bound(self, x: Tensor, y: Tensor, real: Tensor) -> Tensor:
        """mean[ln c(y | x) − ln c(y | another sequence's x)]. Minimise it over x and y, never over c's weights."""
        matched = self(x)
        mismatched = Gaussian(matched.mean.roll(1, 0), matched.std.roll(1, 0))
        return masked_mean(matched.log_density(y) - mismatched.log_density(y), real & real.roll(1, 0))


class InfoNce(nn.Module):
    """A lower bound on I(anchor; target) from a bilinear score; the negatives lie along the first axis."""

    def __init__(self, anchor_size: int, target_size: int, width: int) -> None:
        super().__init__()
        self.project = MLP(anchor_size, [width], "silu")
        self.bilinear = linear(width, target_size, 0.1)

    def bound(self, anchors: Tensor, targets: Tensor, real: Tensor) -> Tensor:
        """mean[ln softmax(the score of the true pair) + ln(the number of candidates)]"""
        queries = self.bilinear(self.project(anchors))
        scores = torch.einsum("atd,btd->tab", queries, targets).float() / targets.shape[-1] ** 0.5
        scores = scores.masked_fill(~real.T[:, None], ILLEGAL_LOGIT)
        candidates = real.sum(0, keepdim=True).clamp(min=1)
        true_pair_log_probs = scores.log_softmax(-1).diagonal(dim1=1, dim2=2).T
        return masked_mean(true_pair_log_probs + candidates.log(), real)
