"""Makes a thin, coloured body stand out from a background of large patches."""

from functools import reduce

import torch
from torch import Tensor, nn
from torch.nn import functional

from zoo.base.team import Team
from zoo.nn.normalisers import RunningMoments

SURROUNDINGS = 5
"""The side of the square, in pixels, that each pixel is compared with."""
LEAST_VARIANCE = 0.01
"""Of a direction in colour space, as a share of the largest. A grey picture has no colour to magnify."""
BLANK_VARIANCE = 1e-4
"""Less than this is not magnified further, since a blank picture has no variance at all."""


def local_contrast(frames: Tensor) -> Tensor:
    """Each pixel less the mean of its surroundings. [N, channels, height, width]"""
    height, width = frames.shape[-2:]
    padded = functional.pad(frames, [SURROUNDINGS // 2] * 4, mode="replicate")
    # On a CPU, adding slices is many times as quick as average pooling.
    rows = reduce(torch.add, (padded.narrow(2, start, height) for start in range(SURROUNDINGS)))
    sums = reduce(torch.add, (rows.narrow(3, start, width) for start in range(SURROUNDINGS)))
    return frames.sub(sums, alpha=1 / SURROUNDINGS**2)


class Sharpening(nn.Module):
    """Local contrast, with its colours whitened. Brightness varies far more than hue, and would otherwise hide it."""

    whitening: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.products = RunningMoments(channels * channels)
        self.register_buffer("whitening", torch.eye(channels))

    def observe(self, frames: Tensor, team: Team) -> None:
        contrasts = local_contrast(frames).flatten(2)
        self.products.update((contrasts @ contrasts.mT).flatten(1) / contrasts.shape[-1], team)
        variances, directions = torch.linalg.eigh(self.products.mean.cpu().view_as(self.whitening))
        floor = max(LEAST_VARIANCE * variances.max().item(), BLANK_VARIANCE)
        gains = variances.clamp(min=floor).rsqrt()
        self.whitening.copy_(directions @ gains.diag() @ directions.T)

    def forward(self, frames: Tensor) -> Tensor:
        """[B, T, channels, height, width]"""
        contrasts = local_contrast(frames.flatten(0, 1)).movedim(1, 3)
        return (contrasts @ self.whitening).movedim(3, 1).reshape(frames.shape)
