"""From a picture of any size to features."""

import math
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor, nn

from zoo.base.team import Team
from zoo.nn.layers import linear, orthogonal
from zoo.nn.normalisers import STANDARD_CLIP, InputNormaliser, RunningMoments
from zoo.spaces.leaves import Leaf, image_layout

LARGE_SIDE = 64
OBSERVED_AT_ONCE = 128
"""Pictures of one batch that go into the average. Neighbours are nearly alike, so more would add only time."""
PREPARED_AT_ONCE = 1 << 19
"""Numbers."""
LEAST_SPREAD = 1 / 255
"""Of centred pixels. A picture that has hardly changed yet must not have its noise magnified."""


class PictureOptions(NamedTuple):
    shrink: bool = False
    centre: bool = False


AS_GIVEN = PictureOptions()


def _convolutions(channels: int, height: int, width: int) -> tuple[nn.Sequential, int]:
    """The Atari stack for a large picture, and halvings for a small one. Gives the number of features too."""
    is_large = min(height, width) >= LARGE_SIDE
    plan = [(32, 8, 4, 0), (64, 4, 2, 0), (64, 3, 1, 0)] if is_large else [(16, 3, 2, 1), (32, 3, 2, 1)]
    layers: list[nn.Module] = []
    while plan or height * width > 64:
        filters, kernel, stride, padding = plan.pop(0) if plan else (channels, 3, 2, 1)
        layers += [orthogonal(nn.Conv2d(channels, filters, kernel, stride, padding)), nn.ReLU()]
        height, width = ((side + 2 * padding - kernel) // stride + 1 for side in (height, width))
        channels = filters
    size = 512 if is_large else 128
    return nn.Sequential(*layers, nn.Flatten(), linear(channels * height * width, size), nn.ReLU()), size


def block_means(pictures: Tensor, side: int) -> Tensor:
    """Average pooling of the last two axes. On a CPU, adding slices is four times as quick as torch's own."""
    height, width = (length - length % side for length in pictures.shape[-2:])
    rows = reduce(torch.add, (pictures[..., start:height:side, :] for start in range(side)))
    return reduce(torch.add, (rows[..., start:width:side] for start in range(side))) / side**2


class Picture(nn.Module):
    """Takes the picture as the environment gives it, which keeps a batch of bytes small."""

    def __init__(self, leaf: Leaf, normalise: bool, factor: int = 1) -> None:
        super().__init__()
        layout = image_layout(leaf.space)
        assert layout
        channels, height, width, self.channels_last = layout
        self.shape = leaf.shape
        self.planes = (channels, height, width)
        self.is_brightness = leaf.is_brightness
        self.moments = InputNormaliser(1) if normalise and not self.is_brightness else None
        self.network, self.size = _convolutions(channels, height // factor, width // factor)

    @property
    def dtype(self) -> torch.dtype:
        return next(self.network.parameters()).dtype

    def _as_planes(self, values: Tensor) -> Tensor:
        """[..., as given] -> [pictures, channels, height, width]"""
        pictures = values.reshape(-1, *self.shape)
        if self.channels_last:
            pictures = pictures.movedim(pictures.ndim - 1, pictures.ndim - 3)
        return pictures.reshape(-1, *self.planes)

    def _scaled(self, pictures: Tensor) -> Tensor:
        if self.is_brightness:
            return pictures / 255
        return pictures if self.moments is None else self.moments(pictures)

    def observe(self, values: Tensor, team: Team) -> None:
        if self.moments is not None:
            self.moments.update(values, team)

    def prepare(self, values: Tensor) -> Tensor:
        return values

    def forward(self, prepared: Tensor) -> Tensor:
        pictures = self._scaled(self._as_planes(prepared)).to(self.dtype)
        return self.network(pictures).view(*prepared.shape[: -len(self.shape)], self.size)


class LightPicture(Picture):
    """Shrinks or centres each picture once, in `prepare`, however often it is trained on."""

    def __init__(self, leaf: Leaf, normalise: bool, options: PictureOptions) -> None:
        layout = image_layout(leaf.space)
        assert layout
        channels, height, width, _ = layout
        factor = min(height, width) // LARGE_SIDE + 1 if options.shrink else 1
        super().__init__(leaf, normalise, factor)
        self.factor = factor
        self.prepared_shape = (height // factor, width // factor, channels)
        """With the channels last, convolutions on a CPU need not reorder it."""
        self.pixels = RunningMoments(math.prod(self.prepared_shape)) if options.centre else None

    def _shrunk(self, values: Tensor) -> Tensor:
        """[..., as given] -> [pictures, numbers]"""
        pictures = block_means(self._as_planes(values).to(self.dtype), self.factor)
        return self._scaled(pictures).permute(0, 2, 3, 1).flatten(1)

    def observe(self, values: Tensor, team: Team) -> None:
        super().observe(values, team)
        if self.pixels is not None:
            pictures = values.reshape(-1, *self.shape)
            stride = len(pictures) // OBSERVED_AT_ONCE + 1
            self.pixels.update(self._shrunk(pictures[::stride]), team)

    def prepare(self, values: Tensor) -> Tensor:
        """A few pictures at a time, since they then stay in the processor's cache."""
        at_once = max(1, PREPARED_AT_ONCE // math.prod(self.shape))
        pictures = values.reshape(-1, *self.shape)
        pieces = [pictures] if torch.jit.is_tracing() else pictures.split(at_once)  # An export takes any number.
        prepared = torch.cat([self._prepared(piece) for piece in pieces])
        return prepared.view(*values.shape[: -len(self.shape)], *self.prepared_shape)

    def _prepared(self, values: Tensor) -> Tensor:
        pictures = self._shrunk(values)
        if (pixels := self.pixels) is not None:
            spread = pixels.shared_std().clamp(min=LEAST_SPREAD)
            pictures = ((pictures - pixels.mean) / spread).clamp(-STANDARD_CLIP, STANDARD_CLIP)
        return pictures

    def forward(self, prepared: Tensor) -> Tensor:
        pictures = prepared.reshape(-1, *self.prepared_shape).permute(0, 3, 1, 2)
        return self.network(pictures).view(*prepared.shape[:-3], self.size)
