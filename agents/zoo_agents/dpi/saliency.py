"""Finds the pixels that the reward depends on.

A whole encoder can learn a replayed reward by heart, from the background behind it. These two parts have too few
weights for that: a filter that sees each pixel's neighbours, and a linear readout of the reward from where it fires.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from zoo.nn.layers import full_precision, linear, orthogonal
from zoo_agents.dpi.information import masked_mean

FILTERS = 8
THRESHOLD = 6.0
"""Most pixels are background, so all start dark."""
CELLS = 8
"""Along each side of the grid that the readout sees."""
READOUT_GAIN = 16.0
SPARSITY = 1.0
"""Weight of the map's mean brightness, against the squared error of the standardised reward."""
READOUT_DECAY = 0.1
"""Without it, the map could escape that cost by fading while the readout grows."""
LEARNING_RATE_FACTOR = 2

FAINTEST = 0.1
"""The encoder sees nothing fainter, because even a trace of the background tells episodes apart."""
MAP_GAIN = 8.0
"""A map is mostly dark. This brings its spread nearer to that of a standardised frame."""
MAP_NOISE = 0.15
"""In training, it hides what is left of the background."""


def blurred(maps: Tensor) -> Tensor:
    """[B, T, 1, height, width]"""
    taps = maps.new_tensor([0.25, 0.5, 0.25])
    return functional.conv2d(maps.flatten(0, 1), taps.outer(taps)[None, None], padding=1).view_as(maps)


def downsampled(maps: Tensor) -> Tensor:
    """What the encoder sees of the maps, at half their size. The blur keeps positions finer than its pixels."""
    bright = blurred((maps - FAINTEST).relu())
    halved = functional.avg_pool2d(bright.flatten(0, 1), 2, ceil_mode=True)
    return MAP_GAIN * halved.view(*maps.shape[:2], *halved.shape[1:])


class Brightening(nn.Linear):
    """Its weights are positive. Otherwise the body often ends up as a shadow on a noisy, bright background."""

    def forward(self, features: Tensor) -> Tensor:
        return functional.linear(features, self.weight.abs(), self.bias)


class Saliency(nn.Module):
    def __init__(self, channels: int, height: int, width: int) -> None:
        super().__init__()
        self.filters = orthogonal(nn.Conv2d(channels, FILTERS, kernel_size=3, padding=1), 1.0)
        self.output = orthogonal(Brightening(FILTERS, 1), 1.0)
        self.cell = math.ceil(height / CELLS), math.ceil(width / CELLS)
        self.readout = linear(math.ceil(height / self.cell[0]) * math.ceil(width / self.cell[1]), 1, 0.0)

    def forward(self, frames: Tensor) -> Tensor:
        """[B, T, channels, height, width] -> [B, T, 1, height, width], from 0 to 1."""
        features = self.filters(frames.flatten(0, 1)).relu().movedim(1, 3)
        maps = torch.sigmoid(full_precision(self.output(features)) - THRESHOLD)
        return maps.view(*frames.shape[:2], 1, *frames.shape[3:])

    def _from_any_side(self, frames: Tensor, turns: int) -> Tensor:
        """The maps, found on frames turned at random. The filter would otherwise see a body only in its usual pose."""
        return self(frames.rot90(turns, (3, 4))).rot90(-turns, (3, 4))

    def loss(self, frames: Tensor, rewards: Tensor, real: Tensor, turns: int) -> tuple[Tensor, Tensor]:
        """The loss, and the squared error within it. `rewards` are the standardised ones that led to the frames."""
        length = real.shape[1]
        ends = [-length, -1]  # The steps between a sequence's ends are much like them.
        maps = self._from_any_side(frames[:, ends], turns)[:, :, 0]
        cells = functional.avg_pool2d(maps, self.cell, ceil_mode=True).flatten(2)
        predicted = self.readout(READOUT_GAIN * cells)[..., 0]
        error = masked_mean((predicted - rewards[:, ends]).square(), real[:, ends])
        return error + SPARSITY * maps.mean() + READOUT_DECAY * self.readout.weight.square().mean(), error
