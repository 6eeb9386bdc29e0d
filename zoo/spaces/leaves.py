"""A nested space as a flat list of arrays, its leaves."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple

from zoo.errors import UsageError

MIN_IMAGE_SIDE = 8


Path = tuple[Any, ...]


@dataclass(frozen=True)
class Leaf:
    """One array inside a possibly nested space."""

    key: str
    path: Path
    space: Any

    def pick(self, value: Any) -> Any:
        for step in self.path:
            value = value[step]
        return value

    @cached_property
    def dtype(self) -> type:
        if isinstance(self.space, Discrete | MultiDiscrete):
            return np.int64
        return np.uint8 if self.space.dtype == np.uint8 else np.float32


def leaves(space: Space[Any], role: str, path: Path = ()) -> Iterator[Leaf]:
    if isinstance(space, Dict | Tuple):
        children = space.spaces.items() if isinstance(space, Dict) else enumerate(space.spaces)
        for step, child in children:
            yield from leaves(child, role, (*path, step))
    elif isinstance(space, Box | Discrete | MultiDiscrete | MultiBinary):
        yield Leaf("/".join([role, *map(str, path)]), path, space)
    else:
        raise UsageError(
            f"{type(space).__name__} is not a supported {role} space. Wrap the environment so that it uses Box, "
            "Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of them."
        )


def assemble(space: Space[Any], parts: Iterator[Any]) -> Any:
    """The nested value whose leaves, in order, are `parts`."""
    if isinstance(space, Dict):
        return {key: assemble(child, parts) for key, child in space.spaces.items()}
    if isinstance(space, Tuple):
        return tuple(assemble(child, parts) for child in space.spaces)
    return next(parts)


def image_layout(space: Space[Any]) -> tuple[int, int, int, bool] | None:
    """(channels, height, width, channels come last) for a picture or a stack of pictures, else None."""
    if not isinstance(space, Box) or len(space.shape) not in ((2, 3, 4) if space.dtype == np.uint8 else (3, 4)):
        return None
    shape = space.shape
    channels_last = len(shape) > 2 and shape[-1] <= shape[-3]
    height, width = shape[-3:-1] if channels_last else shape[-2:]
    if min(height, width) < MIN_IMAGE_SIDE:
        return None
    return math.prod(shape) // (height * width), height, width, channels_last


def choice_counts(space: Space[Any]) -> list[int]:
    """How many values each element of a Discrete or MultiDiscrete space can take; nothing for other leaves."""
    if isinstance(space, Discrete):
        return [int(space.n)]
    return space.nvec.ravel().tolist() if isinstance(space, MultiDiscrete) else []
