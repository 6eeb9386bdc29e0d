"""Between observations and the latent: a stochastic encoder, and a decoder."""

from itertools import pairwise
from typing import NamedTuple

import torch
from gymnasium.spaces import Box
from torch import Tensor, nn
from torch.nn import functional

from zoo.base.team import Team
from zoo.errors import UsageError
from zoo.nn.encoders import Encoder
from zoo.nn.layers import MLP, linear, orthogonal
from zoo.nn.normalisers import RunningMoments
from zoo.policy import Tensors
from zoo.spaces.leaves import Leaf, image_layout
from zoo.spaces.spaces import Spaces
from zoo_agents.dpi.gaussian import Gaussian
from zoo_agents.dpi.settings import DPISettings

SMALLEST_MAP = 6
"""Convolutions halve a picture until no side is longer."""


class Sight(NamedTuple):
    """Standardised observations, [B, T] of them."""

    vectors: Tensor | None
    frames: Tensor | None
    """[B, T + stack − 1, channels, height, width]: a frame that several stacks share is here once."""


class Camera(nn.Module):
    """Between an observation's stack of pictures and single standardised frames."""

    def __init__(self, leaf: Leaf, stack: int) -> None:
        super().__init__()
        self.key, self.stack, shape = leaf.key, stack, leaf.space.shape[stack > 1 :]
        layout = image_layout(Box(0, 1, shape, leaf.space.dtype))
        if not layout:
            raise UsageError("dpi cannot read this stack as pictures. Use frame_stack=1.")
        self.planes, self.channels_last = layout[:3], layout[3]
        self.moments = RunningMoments(layout[0] * layout[1] * layout[2])
        self.brightest = 255 if leaf.space.dtype == "uint8" else 1

    def _as_stacks(self, pictures: Tensor) -> Tensor:
        return pictures if self.stack > 1 else pictures.unsqueeze(2)

    def _as_planes(self, flat: Tensor) -> Tensor:
        """[..., numbers] -> [..., height, width, channels], which convolutions on a CPU are fastest with."""
        channels, height, width = self.planes
        if self.channels_last:
            return flat.reshape(*flat.shape[:-1], height, width, channels)
        return flat.reshape(*flat.shape[:-1], *self.planes).movedim(flat.ndim - 1, flat.ndim + 1)

    def _scale(self) -> Tensor:
        """One for all pixels: by its own spread, a pixel that hardly ever changes would shout when it does."""
        return self.moments.std.square().mean().sqrt().clamp(min=self.brightest / 16)

    def observe(self, inputs: Tensors, team: Team) -> None:
        self.moments.update(self._as_stacks(inputs[self.key][None])[0, :, -1], team)

    def forward(self, inputs: Tensors) -> Tensor:
        stacks = self._as_stacks(inputs[self.key]).flatten(3)
        frames = torch.cat([stacks[:, 0, :-1], stacks[:, :, -1]], 1)
        return self._as_planes((frames - self.moments.mean).div_(self._scale())).movedim(4, 2)

    def develop(self, frames: Tensor) -> Tensor:
        """Standardised frames as RGB bytes, [..., height, width, 3]."""
        pictures = frames.movedim(-3, -1) * self._scale() + self._as_planes(self.moments.mean)
        shown = pictures[..., -3:] if self.planes[0] >= 3 else pictures[..., [-1, -1, -1]]
        return (shown * (255 / self.brightest)).round().clamp(0, 255).byte()


class Senses(nn.Module):
    """All of perceiving that has no weights."""

    def __init__(self, spaces: Spaces, stack: int) -> None:
        super().__init__()
        pictures = [leaf for leaf in spaces.observation_leaves if image_layout(leaf.space)]
        if len(pictures) > 1:
            raise UsageError(f"dpi takes one picture in an observation, not {len(pictures)}. Use ppo.")
        self.vectors = Encoder("state", [leaf for leaf in spaces.observation_leaves if leaf not in pictures], True)
        self.camera = Camera(pictures[0], stack) if pictures else None

    def observe(self, inputs: Tensors, team: Team) -> None:
        self.vectors.observe(inputs, team)
        if self.camera:
            self.camera.observe(inputs, team)

    def forward(self, inputs: Tensors) -> Sight:
        vectors = self.vectors(self.vectors.prepare(inputs)) if self.vectors.size else None
        return Sight(vectors, self.camera(inputs) if self.camera else None)


def shifted(sight: Sight, reach: int) -> Sight:
    """Each sequence's frames moved alike by up to `reach` pixels, with their edges drawn out."""
    if sight.frames is None or not reach:
        return sight
    pictures = sight.frames.movedim(-3, -1)
    (count, _, height, width, _), device = pictures.shape, pictures.device
    rows, columns = (
        (torch.arange(side, device=device) + torch.randint(-reach, reach + 1, (count, 1), device=device)).clamp(
            0, side - 1
        )
        for side in (height, width)
    )
    places = (rows[:, :, None] * width + columns[:, None]).view(count, 1, -1, 1)
    flat = pictures.flatten(2, 3)
    return sight._replace(frames=flat.gather(2, places.expand_as(flat)).view_as(pictures).movedim(-1, -3))


def _maps(planes: tuple[int, ...], channels: int) -> list[tuple[int, ...]]:
    """The shape of a picture, and of each feature map after it."""
    maps = [planes]
    while len(maps) == 1 or max(maps[-1][1:]) > SMALLEST_MAP:
        _, height, width = maps[-1]
        maps.append((channels * min(2, len(maps)), (height + 1) // 2, (width + 1) // 2))
    return maps


class LatentEncoder(nn.Module):
    """q(z | o). The frames of a stack pass through the convolutions one by one, so a sequence pays for each once."""

    def __init__(self, senses: Senses, settings: DPISettings) -> None:
        super().__init__()
        self.stack, size = settings.frame_stack, senses.vectors.size
        self.feature_size = size
        if senses.camera:
            maps, layers = _maps(senses.camera.planes, settings.channels), []
            for before, after in pairwise(maps):
                layers += [orthogonal(nn.Conv2d(before[0], after[0], 3, 2, 1)), nn.ReLU()]
            self.convolutions = nn.Sequential(*layers)
            self.summary = linear(maps[-1][0] * maps[-1][1] * maps[-1][2], settings.width, 1.0)
            size += self.stack * settings.width
            self.feature_size += self.summary.in_features
        self.body = MLP(size, [2 * settings.width], "silu")
        self.output = linear(self.body.size, 2 * settings.latent, 1.0)

    def _maps_of(self, frames: Tensor) -> Tensor:
        return self.convolutions(frames.flatten(0, 1)).movedim(1, 3).reshape(*frames.shape[:2], -1)

    def features(self, sight: Sight, steps: int) -> Tensor:
        """For each of the last `steps`: its vectors, and where in its latest frame the convolutions find what."""
        parts = [] if sight.vectors is None else [sight.vectors[:, -steps:]]
        if sight.frames is not None:
            maps = self._maps_of(sight.frames[:, -steps:])
            maps = maps - maps.mean((0, 1))
            parts.append(maps / (maps.square().mean().sqrt() + 1e-6))
        return torch.cat(parts, -1)

    def forward(self, sight: Sight) -> Gaussian:
        features = [] if sight.vectors is None else [sight.vectors]
        if sight.frames is not None:
            summaries = self.summary(self._maps_of(sight.frames))
            summaries = functional.layer_norm(summaries, [self.summary.out_features])
            steps = summaries.shape[1] - self.stack + 1
            features += [summaries[:, first : first + steps] for first in range(self.stack)]
        return Gaussian.of(self.output(self.body(torch.cat(features, -1))))


class Decoder(nn.Module):
    """From z to the standardised observation; of a stack, its latest frame."""

    def __init__(self, senses: Senses, settings: DPISettings) -> None:
        super().__init__()
        self.body = MLP(settings.latent, [2 * settings.width], "silu")
        self.vectors = linear(self.body.size, senses.vectors.size, 1.0) if senses.vectors.size else None
        self.maps = _maps(senses.camera.planes, settings.channels)[::-1] if senses.camera else []
        if self.maps:
            self.seed = linear(self.body.size, self.maps[0][0] * self.maps[0][1] * self.maps[0][2])
            self.doublings = nn.ModuleList(
                nn.Conv2d(before[0], 4 * after[0], 3, 1, 1) for before, after in pairwise(self.maps)
            )

    def frames(self, latents: Tensor) -> Tensor:
        """[B, latent] -> [B, channels, height, width]"""
        channels, height, width = self.maps[0]
        maps = self.seed(self.body(latents)).view(-1, height, width, channels).movedim(-1, 1)
        for doubling, (_, height, width) in zip(self.doublings, self.maps[1:], strict=True):
            maps = functional.pixel_shuffle(doubling(maps.relu()), 2)[..., :height, :width]
        return maps

    def error(self, latents: Tensor, sight: Sight) -> Tensor:
        """The mean squared error at each of the last steps of `sight`. [B, T, latent] -> [B, T]"""
        steps, errors = latents.shape[1], []
        if self.vectors and sight.vectors is not None:
            errors.append((self.vectors(self.body(latents)) - sight.vectors[:, -steps:]).square().mean(-1))
        if sight.frames is not None:
            drawn = self.frames(latents.flatten(0, 1)).unflatten(0, latents.shape[:2])
            errors.append((drawn - sight.frames[:, -steps:]).square().mean((2, 3, 4)))
        return torch.stack(errors).sum(0)
