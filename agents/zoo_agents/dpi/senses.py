"""Standardising observations, encoding them into the latent z, and decoding it again."""

import math
from itertools import pairwise
from typing import NamedTuple

import torch
from gymnasium.spaces import Box
from torch import Tensor, nn
from torch.nn import functional

from zoo.base.team import Team
from zoo.errors import UsageError
from zoo.nn.encoders import CustomEncoder, Encoder, EncoderFactory
from zoo.nn.layers import MLP, linear, orthogonal
from zoo.nn.normalisers import RunningMoments
from zoo.offpolicy.shifts import shifted
from zoo.policy import Tensors
from zoo.spaces.leaves import Leaf, image_layout
from zoo.spaces.spaces import Spaces
from zoo_agents.dpi.gaussian import Gaussian
from zoo_agents.dpi.saliency import MAP_NOISE, Saliency, blurred, downsampled
from zoo_agents.dpi.settings import DPISettings
from zoo_agents.dpi.sharpening import Sharpening

SMALLEST_MAP = 6
"""Convolutions halve a picture until no side is longer."""


class Observations(NamedTuple):
    """Sequences of standardised observations, [B, T]."""

    vectors: Tensor | None
    frames: Tensor | None
    """[B, T + stack − 1, channels, height, width]: a frame that several stacks share is here once."""
    raw: Tensors | None = None
    """As they came, for a user's own encoder."""
    plain_frames: Tensor | None = None
    """The frames without sharpening, for the decoder."""
    whole_frames: Tensor | None = None
    """If `frames` are saliency maps: what they were made from."""


class Camera(nn.Module):
    """Splits an observation's stack of pictures into single frames, and standardises them."""

    def __init__(self, leaf: Leaf, stack: int, sharpen: bool, saliency: bool) -> None:
        super().__init__()
        self.key = leaf.key
        self.stack = stack
        frame_shape = leaf.space.shape[1:] if stack > 1 else leaf.space.shape
        layout = image_layout(Box(0, 1, frame_shape, leaf.space.dtype))
        if not layout:
            raise UsageError("dpi cannot read this stack as pictures. Use frame_stack=1.")
        channels, height, width, self.channels_last = layout
        self.planes = (channels, height, width)
        self.moments = RunningMoments(channels * height * width)
        self.brightest = 255 if leaf.is_brightness else 1
        self.sharpening = Sharpening(channels) if sharpen else None
        self.saliency = Saliency(2 * channels if sharpen else channels, height, width) if saliency else None
        self.encoded_planes = (1, math.ceil(height / 2), math.ceil(width / 2)) if saliency else self.planes

    def _as_stacks(self, pictures: Tensor) -> Tensor:
        return pictures if self.stack > 1 else pictures.unsqueeze(2)

    def _as_planes(self, flat: Tensor) -> Tensor:
        """[..., numbers] -> [..., height, width, channels], which convolutions on a CPU are fastest with."""
        channels, height, width = self.planes
        if self.channels_last:
            return flat.reshape(*flat.shape[:-1], height, width, channels)
        return flat.reshape(*flat.shape[:-1], *self.planes).movedim(flat.ndim - 1, flat.ndim + 1)

    def _scale(self) -> Tensor:
        return self.moments.shared_std().clamp(min=self.brightest / 16)

    def observe(self, inputs: Tensors, team: Team) -> None:
        latest_frames = self._as_stacks(inputs[self.key][None])[0, :, -1]
        self.moments.update(latest_frames, team)
        if self.sharpening:
            self.sharpening.observe(self._standardised(latest_frames.flatten(1)), team)

    def _standardised(self, frames: Tensor) -> Tensor:
        """[..., numbers] -> [..., channels, height, width]"""
        standardised = (frames - self.moments.mean).div_(self._scale())
        return self._as_planes(standardised).movedim(frames.ndim + 1, frames.ndim - 1)

    def forward(self, inputs: Tensors) -> Tensor:
        stacks = self._as_stacks(inputs[self.key]).flatten(3)
        # The first stack's earlier frames, and then the latest frame of every stack.
        frames = torch.cat([stacks[:, 0, :-1], stacks[:, :, -1]], 1)
        return self._standardised(frames)

    def to_rgb(self, frames: Tensor) -> Tensor:
        """Standardised frames as RGB bytes, [..., height, width, 3]."""
        pictures = frames.movedim(-3, -1) * self._scale() + self._as_planes(self.moments.mean)
        shown = pictures[..., -3:] if self.planes[0] >= 3 else pictures[..., [-1, -1, -1]]
        return (shown * (255 / self.brightest)).round().clamp(0, 255).byte()


class Senses(nn.Module):
    """Standardises vectors and pictures."""

    def __init__(
        self, spaces: Spaces, stack: int, has_own_encoder: bool = False, sharpen: bool = False, saliency: bool = False
    ) -> None:
        super().__init__()
        pictures = [leaf for leaf in spaces.observation_leaves if image_layout(leaf.space)]
        if len(pictures) > 1 and not has_own_encoder:
            raise UsageError(f"dpi takes one picture in an observation, not {len(pictures)}. Use ppo.")
        vectors = [leaf for leaf in spaces.observation_leaves if leaf not in pictures]
        self.vectors = Encoder("state", vectors, normalise=True)
        self.camera = Camera(pictures[0], stack, sharpen, saliency) if pictures else None

    def observe(self, inputs: Tensors, team: Team) -> None:
        self.vectors.observe(inputs, team)
        if self.camera:
            self.camera.observe(inputs, team)

    def forward(self, inputs: Tensors) -> Observations:
        vectors = self.vectors(self.vectors.prepare(inputs)) if self.vectors.size else None
        if not self.camera:
            return Observations(vectors, None, inputs)
        plain_frames = self.camera(inputs)
        frames = self.camera.sharpening(plain_frames) if self.camera.sharpening else plain_frames
        if not self.camera.saliency:
            return Observations(vectors, frames, inputs, plain_frames)
        if self.camera.sharpening:  # A body's own colour is as telling as its contrast.
            frames = torch.cat([frames.movedim(2, 4), plain_frames.movedim(2, 4)], 4).movedim(4, 2)
        maps = self.camera.saliency(frames).detach()  # It learns from its own loss alone.
        return Observations(vectors, downsampled(maps), inputs, plain_frames, frames)


def random_shift(observations: Observations, max_shift: int) -> Observations:
    """Move all the frames of a sequence by one random offset of up to `max_shift` pixels, repeating the edges."""
    if observations.frames is None or not max_shift:
        return observations
    pictures = shifted(observations.frames.movedim(-3, -1), True, max_shift)
    return observations._replace(frames=pictures.movedim(-1, -3))


def with_map_noise(observations: Observations) -> Observations:
    """Add noise to saliency maps. Other frames stay as they are."""
    if observations.frames is None or observations.whole_frames is None:
        return observations
    return observations._replace(frames=observations.frames + MAP_NOISE * torch.randn_like(observations.frames))


class MapShape(NamedTuple):
    channels: int
    height: int
    width: int


def _map_shapes(picture: tuple[int, int, int], first_channels: int) -> list[MapShape]:
    """The shape of a picture, and of the feature map after each convolution."""
    shapes = [MapShape(*picture)]
    channels = first_channels
    while True:
        _, height, width = shapes[-1]
        shape = MapShape(channels, math.ceil(height / 2), math.ceil(width / 2))
        shapes.append(shape)
        if max(shape.height, shape.width) <= SMALLEST_MAP:
            return shapes
        channels = 2 * first_channels


class LatentEncoder(nn.Module):
    """q(z | o). Frames pass through the convolutions one by one, so those that stacks share are encoded once."""

    def __init__(self, senses: Senses, settings: DPISettings) -> None:
        super().__init__()
        self.stack = settings.frame_stack
        self.feature_size = senses.vectors.size
        body_inputs = senses.vectors.size
        if senses.camera:
            shapes = _map_shapes(senses.camera.encoded_planes, settings.channels)
            layers: list[nn.Module] = []
            for before, after in pairwise(shapes):
                convolution = nn.Conv2d(before.channels, after.channels, kernel_size=3, stride=2, padding=1)
                layers += [orthogonal(convolution), nn.ReLU()]
            self.convolutions = nn.Sequential(*layers)
            self.summary = linear(math.prod(shapes[-1]), settings.width, 1.0)
            self.feature_size += math.prod(shapes[0] if settings.saliency else shapes[-1])
            body_inputs += self.stack * settings.width
        self.body = MLP(body_inputs, [2 * settings.width], "silu")
        self.output = linear(self.body.size, 2 * settings.latent, 1.0)

    def _feature_maps(self, frames: Tensor) -> Tensor:
        """[B, T, channels, height, width] -> [B, T, features]"""
        maps = self.convolutions(frames.flatten(0, 1))
        return maps.movedim(1, 3).reshape(*frames.shape[:2], -1)

    def features(self, observations: Observations, steps: int) -> Tensor:
        """InfoNCE's targets for the last `steps`: the vectors, and the latest frame's standardised feature map."""
        parts = [] if observations.vectors is None else [observations.vectors[:, -steps:]]
        if observations.frames is not None:
            frames = observations.frames[:, -steps:]
            # A saliency map has no background to drop, so it is its own feature map.
            is_map = observations.whole_frames is not None
            parts.append(_standardised(blurred(frames).flatten(2) if is_map else self._feature_maps(frames)))
        return torch.cat(parts, -1)

    def forward(self, observations: Observations) -> Gaussian:
        features = [] if observations.vectors is None else [observations.vectors]
        if observations.frames is not None:
            summaries = self.summary(self._feature_maps(observations.frames))
            summaries = functional.layer_norm(summaries, [self.summary.out_features])
            steps = summaries.shape[1] - self.stack + 1
            features += [summaries[:, first : first + steps] for first in range(self.stack)]
        return Gaussian.of(self.output(self.body(torch.cat(features, -1))))


class OwnLatentEncoder(nn.Module):
    """q(z | o) on the features of a user's own network."""

    def __init__(self, spaces: Spaces, settings: DPISettings, make: EncoderFactory) -> None:
        super().__init__()
        if settings.shift:
            raise UsageError("shift moves pictures for dpi's own convolutions. With an encoder, set shift=0.")
        if settings.sharpen or settings.saliency:
            name = "sharpen" if settings.sharpen else "saliency"
            raise UsageError(f"{name} prepares pictures for dpi's own convolutions. With an encoder, set {name}=false.")
        self.own = CustomEncoder("state", spaces.observation, (), make)
        self.feature_size = self.own.size
        self.body = MLP(self.own.size, [2 * settings.width], "silu")
        self.output = linear(self.body.size, 2 * settings.latent, 1.0)

    def features(self, observations: Observations, steps: int) -> Tensor:
        """InfoNCE's targets for the last `steps`."""
        return _standardised(self.own(observations.raw)[:, -steps:])

    def forward(self, observations: Observations) -> Gaussian:
        return Gaussian.of(self.output(self.body(self.own(observations.raw))))


def _standardised(features: Tensor) -> Tensor:
    centred = features - features.mean((0, 1))
    return centred / (centred.square().mean().sqrt() + 1e-6)


class Decoder(nn.Module):
    """From z to the standardised observation. Of a stack of frames, it reconstructs only the latest."""

    def __init__(self, senses: Senses, settings: DPISettings) -> None:
        super().__init__()
        self.body = MLP(settings.latent, [2 * settings.width], "silu")
        self.vectors = linear(self.body.size, senses.vectors.size, 1.0) if senses.vectors.size else None
        if senses.camera:
            self.shapes = _map_shapes(senses.camera.planes, settings.channels)[::-1]
            self.seed = linear(self.body.size, math.prod(self.shapes[0]))
            # Each gives four times the channels, which a pixel shuffle turns into twice the height and width.
            self.doublings = nn.ModuleList(
                nn.Conv2d(before.channels, 4 * after.channels, kernel_size=3, padding=1)
                for before, after in pairwise(self.shapes)
            )

    def frames(self, latents: Tensor) -> Tensor:
        """[B, latent] -> [B, channels, height, width]"""
        channels, height, width = self.shapes[0]
        maps = self.seed(self.body(latents)).view(-1, height, width, channels).movedim(-1, 1)
        for doubling, shape in zip(self.doublings, self.shapes[1:], strict=True):
            maps = functional.pixel_shuffle(doubling(maps.relu()), 2)
            maps = maps[..., : shape.height, : shape.width]  # The encoder rounded odd sides up.
        return maps

    def error(self, latents: Tensor, observations: Observations) -> Tensor:
        """The mean squared error against the last T observations. [B, T, latent] -> [B, T]"""
        steps = latents.shape[1]
        errors = []
        if self.vectors and observations.vectors is not None:
            vectors = self.vectors(self.body(latents))
            errors.append((vectors - observations.vectors[:, -steps:]).square().mean(-1))
        if observations.plain_frames is not None:
            frames = self.frames(latents.flatten(0, 1)).unflatten(0, latents.shape[:2])
            errors.append((frames - observations.plain_frames[:, -steps:]).square().mean((2, 3, 4)))
        return torch.stack(errors).sum(0)
