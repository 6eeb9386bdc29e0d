"""The networks of an imported model, as an agent takes them over.

They read observations with fixed statistics, and pictures with the convolutions of the DQN paper.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from zoo.base.team import Team
from zoo.nn.encoders import CustomEncoder, Encoder, EncoderFactory, StructuredEncoder
from zoo.nn.layers import ACTIVATIONS, MLP
from zoo.nn.pictures import PictureOptions
from zoo.policy import Tensors
from zoo.settings import EncodingSettings, PictureEncodingSettings
from zoo.spaces.leaves import Leaf, choice_counts
from zoo.spaces.spaces import Spaces

CONVOLUTIONS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
"""Filters, kernel and stride."""
SMALLEST_SIDE = 36
NO_CLIP = float(np.finfo(np.float32).max)


def picture_planes(shape: Sequence[int]) -> tuple[int, int, int] | None:
    """(channels, height, width) if the convolutions fit. Channels come first only if that is the shortest axis."""
    if len(shape) != 3:
        return None
    channels, height, width = shape if np.argmin(shape) == 0 else (shape[2], shape[0], shape[1])
    return (channels, height, width) if min(height, width) >= SMALLEST_SIDE else None


class _Numbers(nn.Module):
    mean: Tensor
    std: Tensor
    clip: Tensor

    def __init__(self, shape: Sequence[int]) -> None:
        super().__init__()
        self.size = math.prod(shape)
        self.register_buffer("mean", torch.zeros(self.size))
        self.register_buffer("std", torch.ones(self.size))
        self.register_buffer("clip", torch.full((), NO_CLIP))

    def forward(self, rows: Tensor) -> Tensor:
        return ((rows - self.mean) / self.std).to(self.std.dtype).clamp(-self.clip, self.clip)


class _Picture(_Numbers):
    def __init__(self, shape: Sequence[int], planes: tuple[int, int, int], features: int) -> None:
        super().__init__(shape)
        self.shape = tuple(shape)
        self.channels_last = self.shape != planes
        self.size = features
        channels, height, width = planes
        self.convolutions = nn.ModuleList()
        for filters, kernel, stride in CONVOLUTIONS:
            self.convolutions.append(nn.Conv2d(channels, filters, kernel, stride))
            channels = filters
            height = (height - kernel) // stride + 1
            width = (width - kernel) // stride + 1
        self.output = nn.Linear(channels * height * width, features)

    def forward(self, rows: Tensor) -> Tensor:
        pictures = super().forward(rows).view(-1, *self.shape)
        if self.channels_last:
            pictures = pictures.permute(0, 3, 1, 2)
        for convolution in self.convolutions:
            pictures = convolution(pictures).relu()
        return self.output(pictures.flatten(1)).relu()


class _Choices(nn.Module):
    firsts: Tensor

    def __init__(self, counts: list[int]) -> None:
        super().__init__()
        self.size = sum(counts)
        self.register_buffer("firsts", torch.from_numpy(np.cumsum([0, *counts[:-1]])), persistent=False)

    def forward(self, rows: Tensor) -> Tensor:
        return torch.zeros(rows.shape[0], self.size, device=rows.device).scatter(1, rows + self.firsts, 1.0)


def _reader(space: Any, picture_features: int) -> nn.Module:
    if counts := choice_counts(space):
        return _Choices(counts)
    if picture_features and (planes := picture_planes(space.shape)):
        return _Picture(space.shape, planes, picture_features)
    return _Numbers(space.shape)


class ImportedEncoder(Encoder):
    """The features of each part, side by side. With `picture_features` of 0, pictures are flattened like the rest."""

    def __init__(self, name: str, parts: Sequence[Leaf], picture_features: int) -> None:
        super().__init__(name, [], normalise=False)
        self.leaves = list(parts)
        self.readers = nn.ModuleList(_reader(leaf.space, picture_features) for leaf in parts)
        self.size = sum(reader.size for reader in self.readers)  # type: ignore[misc]
        self.has_weights = any(isinstance(reader, _Picture) for reader in self.readers)
        self.vector_size = 0 if self.has_weights else self.size
        self.prepared_keys = [leaf.key for leaf in parts] if self.has_weights else [self.vector_key]

    def observe(self, inputs: Tensors, team: Team) -> None:
        """The statistics stay as they came."""

    def _read(self, inputs: Tensors) -> Tensor:
        features = []
        for leaf, reader in zip(self.leaves, self.readers, strict=True):
            values = inputs[leaf.key]
            batch_shape = values.shape[: values.ndim - len(leaf.space.shape)]
            rows = values.reshape(-1, math.prod(leaf.space.shape))
            features.append(reader(rows).view(*batch_shape, reader.size))
        return torch.cat(features, -1).to(self._precision.dtype)

    def prepare(self, inputs: Tensors) -> Tensors:
        if self.has_weights:
            return {key: inputs[key] for key in self.prepared_keys}
        return {self.vector_key: self._read(inputs)}

    def forward(self, prepared: Tensors) -> Tensor:
        return self._read(prepared) if self.has_weights else prepared[self.vector_key]


class ImportedNetwork(nn.Module):
    """Encoder → hidden layers → output."""

    def __init__(self, encoder: ImportedEncoder, sizes: Sequence[int], activation: str) -> None:
        super().__init__()
        self.encoder = encoder
        self.hidden = tuple(sizes[1:-1])
        *hidden, output = (nn.Linear(*pair) for pair in pairwise(sizes))
        self.layers = nn.ModuleList(hidden)
        self.output = output
        self.activation = ACTIVATIONS[activation]

    def latent(self, features: Tensor) -> Tensor:
        for layer in self.layers:
            features = self.activation(layer(features))
        return features

    def copy_into(self, encoder: nn.Module, body: MLP) -> None:
        """All but the output layer, which each agent shapes in its own way."""
        encoder.load_state_dict(self.encoder.state_dict())
        body.layers.load_state_dict(self.layers.state_dict())


class ImportedNetworks(NamedTuple):
    """What a policy's `adopt` is given."""

    actor: ImportedNetwork
    critics: list[ImportedNetwork]
    value_scale: float
    """What rewards were divided by."""
    log_std: Tensor | None
    """For continuous actions whose spread is not an output, one for each element."""
    log_std_output: nn.Linear | None
    """For those whose spread is, the layer that reads it from the actor's last hidden one."""

    def critics_of(self, hidden: Sequence[int]) -> list[ImportedNetwork]:
        """Those with these widths. If there are none, the agent's start fresh."""
        return [critic for critic in self.critics if critic.hidden == tuple(hidden)]


def state_encoder(spaces: Spaces, settings: EncodingSettings, normalise: bool, own: EncoderFactory | None) -> Encoder:
    """The one encoder of a policy whose networks all read the whole observation."""
    if own:
        return CustomEncoder("state", spaces.observation, (), own)
    return make_encoder("state", spaces, spaces.observation_leaves, settings, normalise, points=True)


def make_encoder(
    name: str, spaces: Spaces, parts: Sequence[Leaf], settings: EncodingSettings, normalise: bool, points: bool
) -> Encoder:
    """It reads these `parts` of the spaces. One that `points` serves a network that chooses the action."""
    if settings.encoding == "imported":
        picture_features = settings.picture_features if isinstance(settings, PictureEncodingSettings) else 0
        return ImportedEncoder(name, parts, picture_features)
    options = PictureOptions(settings.shrink_pictures, settings.centre_pictures)
    if spaces.row_sets or spaces.boards:
        return StructuredEncoder(name, parts, normalise, options, spaces, points)
    return Encoder(name, parts, normalise, options)
