"""An `Original`'s tensors as those of an `ImportedPolicy` for the environment's own spaces."""

import math

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor

from zoo.envs.wrappers.sb3 import is_picture
from zoo.errors import UsageError
from zoo.nn.imported import NO_CLIP, picture_planes
from zoo.policy import Tensors
from zoo.spaces.actions import ActionDecoder, is_bounded
from zoo.spaces.leaves import choice_counts
from zoo.spaces.spaces import Spaces
from zoo_agents.imported.original import Layer, Original, Stack, parts_of
from zoo_agents.imported.sb3_data import unsupported
from zoo_agents.imported.statistics import Statistics

CHANNELS_LAST = (1, 2, 0)


def _named(prefix: str, layer: Layer) -> Tensors:
    return {f"{prefix}.weight": layer.weight, f"{prefix}.bias": layer.bias}


def picture_features(original: Original) -> int:
    return next((len(layers[-1].weight) for layers in original.actor.pictures.values()), 0)


class Converter:
    def __init__(self, original: Original, statistics: Statistics, spaces: Spaces) -> None:
        self.original = original
        self.statistics = statistics
        self.spaces = spaces
        self.saved = parts_of(original.observation)
        self.given = parts_of(spaces.observation)
        """The same keys, perhaps in another order, and pictures perhaps with their channels last."""
        self._require_same_pictures()

    def _require_same_pictures(self) -> None:
        pictures = self.original.actor.pictures
        for key, space in self.given.items():
            planes = picture_planes(space.shape) if pictures and not choice_counts(space) else None
            if planes != (self.saved[key].shape if key in pictures else None):
                raise unsupported(f"pictures of shape {space.shape} in an unusual layout")

    def _in_given_layout(self, key: str, values: np.ndarray) -> np.ndarray:
        """Statistics may have been taken before frames were stacked, or after a picture was transposed."""
        shape = self.given[key].shape
        if values.shape == shape:
            return values
        if values.shape == self.saved[key].shape:
            return values.transpose(CHANNELS_LAST)
        if shape and values.ndim == len(shape) and values.shape[:-1] == shape[:-1] and not shape[-1] % values.shape[-1]:
            return np.tile(values, shape[-1] // values.shape[-1])
        raise UsageError(f"The statistics have shape {values.shape}, and the model's observations {shape}.")

    def _scaling(self, key: str) -> Tensors:
        size = math.prod(self.given[key].shape)
        mean, std, clip = np.zeros(size), np.ones(size), NO_CLIP
        if moments := self.statistics.observation.get(key):
            mean, std = (self._in_given_layout(key, values).ravel() for values in moments)
            clip = min(self.statistics.clip, NO_CLIP)
        if self.original.scales_pictures and is_picture(self.saved[key]):
            std = std * 255
            clip = clip / 255
        arrays = {"mean": mean, "std": std, "clip": clip}
        return {name: torch.tensor(array, dtype=torch.float32) for name, array in arrays.items()}

    def _encoder(self, prefix: str, stack: Stack) -> Tensors:
        tensors: Tensors = {}
        for index, (key, space) in enumerate(self.given.items()):
            place = f"{prefix}.readers.{index}"
            if not choice_counts(space):
                tensors |= {f"{place}.{name}": tensor for name, tensor in self._scaling(key).items()}
            if key in stack.pictures:
                *convolutions, output = stack.pictures[key]
                for depth, layer in enumerate(convolutions):
                    tensors |= _named(f"{place}.convolutions.{depth}", layer)
                tensors |= _named(f"{place}.output", output)
        return tensors

    def _reordered(self, weight: Tensor, stack: Stack) -> Tensor:
        """The first layer's columns, in the order in which our encoder gives the features."""
        columns = {}
        start = 0
        for key, space in self.saved.items():
            size = sum(choice_counts(space)) or math.prod(space.shape)
            if key in stack.pictures:
                size = len(stack.pictures[key][-1].weight)
            if start + size > weight.shape[1]:
                raise ValueError("its first layer does not fit its observations")
            columns[key] = np.arange(start, start + size)
            if key not in stack.pictures and space.shape != self.given[key].shape:
                columns[key] = columns[key].reshape(space.shape).transpose(CHANNELS_LAST).ravel()
            start += size
        actions = np.arange(start, weight.shape[1])
        return weight[:, torch.from_numpy(np.concatenate([*(columns[key] for key in self.given), actions]))]

    def _network(self, prefix: str, stack: Stack) -> Tensors:
        first, *rest = stack.layers
        *hidden, output = Layer(self._reordered(first.weight, stack), first.bias), *rest
        tensors = self._encoder(f"{prefix}.encoder", stack) | _named(f"{prefix}.output", output)
        for depth, layer in enumerate(hidden):
            tensors |= _named(f"{prefix}.layers.{depth}", layer)
        return tensors

    def _in_our_units(self, tensors: Tensors) -> Tensors:
        """Actions in the environment's units become ones that run from -1 to 1, by a change to the last layer."""
        (part,) = ActionDecoder(self.spaces).parts
        scale = torch.tensor(np.where(part.scale > 0, part.scale, 1), dtype=torch.float32)
        offset = torch.tensor(part.offset, dtype=torch.float32)
        if tensors["actor.output.bias"].shape != scale.shape:
            raise ValueError("its last layer does not fit its actions")
        tensors["actor.output.weight"] = tensors["actor.output.weight"] / scale[:, None]
        tensors["actor.output.bias"] = (tensors["actor.output.bias"] - offset) / scale
        if "log_std" in tensors:
            tensors["log_std"] = tensors["log_std"] - scale.log()
        if "gsde_std" in tensors:
            tensors["gsde_std"] = tensors["gsde_std"] / scale
        return tensors

    def tensors(self) -> Tensors:
        original = self.original
        tensors = self._network("actor", original.actor) | original.noise
        for index, critic in enumerate(original.critics):
            tensors |= self._network(f"critics.{index}", critic)
        if isinstance(original.action, Box):
            if not original.acts_in_bounds:
                tensors = self._in_our_units(tensors)
            elif not is_bounded(original.action):
                raise unsupported("tanh on actions without bounds")
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise ValueError("it holds numbers that are not finite")
        return tensors
