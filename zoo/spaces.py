"""An environment's spaces: as flat named arrays for networks, and as JSON for model folders."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple

from zoo.errors import UsageError, first_line, quoted

MAX_ELEMENTS = 1 << 24
MAX_LEAVES = 1024
MIN_IMAGE_SIDE = 8
MASK = "mask"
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


@dataclass(frozen=True)
class Spaces:
    """All that a policy knows about its environment."""

    observation: Space[Any]
    action: Space[Any]
    masked: bool = False
    state: Space[Any] | None = None
    """What a multi-agent environment's `state()` gives, for a central critic."""
    reward_size: int = 1
    seats: int = 1
    """Agents in one environment. Each is a row of every batch."""

    def __post_init__(self) -> None:
        for found in (self.observation_leaves, self.action_leaves):
            size = sum(sum(choice_counts(leaf.space)) or math.prod(leaf.space.shape) for leaf in found)
            if not 0 < size <= MAX_ELEMENTS or len(found) > MAX_LEAVES:
                raise UsageError(f"A space must hold from 1 to {MAX_ELEMENTS:,} numbers in at most {MAX_LEAVES} parts.")
        if sum(len(choice_counts(leaf.space)) for leaf in self.action_leaves) > MAX_LEAVES:
            raise UsageError(f"An action may make at most {MAX_LEAVES:,} discrete choices.")

    @cached_property
    def observation_leaves(self) -> list[Leaf]:
        return list(leaves(self.observation, "observation"))

    @cached_property
    def state_leaves(self) -> list[Leaf]:
        return [] if self.state is None else list(leaves(self.state, "state"))

    @cached_property
    def action_leaves(self) -> list[Leaf]:
        return list(leaves(self.action, "action"))

    @cached_property
    def mask_size(self) -> int:
        return sum(sum(choice_counts(leaf.space)) for leaf in self.action_leaves)

    def kinds(self, pixels: bool = False) -> list[str]:
        """Which of an agent's presets for kinds of spaces apply, from the least specific to the most."""
        applies = {
            "continuous": any(isinstance(leaf.space, Box) for leaf in self.action_leaves),
            "images": pixels or any(image_layout(leaf.space) for leaf in self.observation_leaves),
            "pixels": pixels,
        }
        return [kind for kind, holds in applies.items() if holds]

    def layout(self) -> dict[str, tuple[tuple[int, ...], type]]:
        """The shape and type of each array in one row of a policy's inputs."""
        arrays = {leaf.key: (leaf.space.shape, leaf.dtype) for leaf in self.observation_leaves + self.state_leaves}
        return arrays | ({MASK: ((self.mask_size,), np.bool_)} if self.masked else {})

    def stack(self, observations: Sequence[Any], masks: Sequence[Any] | None = None) -> dict[str, np.ndarray]:
        """Raw observations as a policy's inputs."""
        arrays: dict[str, np.ndarray] = {}
        try:
            for leaf in self.observation_leaves:
                array: np.ndarray = np.array([leaf.pick(one) for one in observations], leaf.dtype)
                if array.shape[1:] != leaf.space.shape:
                    raise ValueError(f"got shape {array.shape[1:]}")
                arrays[leaf.key] = array
        except (LookupError, TypeError, ValueError) as error:
            raise UsageError(f"The observation does not fit the space {self.observation}: {error}.") from error
        if masks is not None:
            arrays[MASK] = np.array([flat_mask(mask) for mask in masks])
            if arrays[MASK].shape != (len(observations), self.mask_size):
                raise UsageError(f"A mask needs one entry for each of the {self.mask_size} discrete choices.")
        return arrays

    def require_same(self, other: "Spaces", env_name: str) -> None:
        """Refuse an environment whose arrays a policy built for these spaces could not read or write."""

        def shapes(spaces: Spaces) -> tuple[Any, ...]:
            found = spaces.observation_leaves + spaces.state_leaves + spaces.action_leaves
            sizes = [(leaf.key, leaf.space.shape, choice_counts(leaf.space)) for leaf in found]
            return sizes, spaces.reward_size, spaces.seats

        if shapes(self) != shapes(other):
            raise UsageError(
                f"The model does not fit {env_name}: it maps {self.observation} to {self.action}, "
                f"and the environment has {other.observation} and {other.action}."
            )

    def to_json(self) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in self.__dataclass_fields__}
        return {key: _describe(value) if isinstance(value, Space) else value for key, value in fields.items()}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        try:
            return cls._from_json(data)
        except (AssertionError, LookupError, OverflowError, SyntaxError, TypeError, ValueError) as error:
            raise UsageError(f"The model's spaces are damaged ({first_line(error)[:200]}).") from error

    @classmethod
    def _from_json(cls, data: Mapping[str, Any]) -> Self:
        allowance = [3 * MAX_ELEMENTS]
        reward_size, seats = data["reward_size"], data["seats"]
        if not all(type(count) is int and 1 <= count <= MAX_LEAVES for count in (reward_size, seats)):
            raise ValueError("bad reward_size or seats")
        return cls(
            _rebuild(data["observation"], allowance),
            _rebuild(data["action"], allowance),
            bool(data["masked"]),
            None if data["state"] is None else _rebuild(data["state"], allowance),
            reward_size,
            seats,
        )


def flat_mask(mask: Any) -> np.ndarray:
    """Gymnasium gives a mixed or MultiDiscrete space's mask in parts; policies take them end to end."""
    if isinstance(mask, dict):
        mask = tuple(mask.values())
    if isinstance(mask, tuple | list) and not all(np.isscalar(part) for part in mask):
        return np.concatenate([flat_mask(part) for part in mask if part is not None])
    return np.asarray(mask, bool).ravel()


def _bounds(array: np.ndarray) -> Any:
    values = array.ravel()[:1] if (array == array.flat[0]).all() else array.ravel()
    return [value if math.isfinite(value) else str(value) for value in values.tolist()]


def _describe(space: Space[Any]) -> dict[str, Any]:
    if isinstance(space, Dict):
        return {"type": "Dict", "spaces": [[key, _describe(child)] for key, child in space.spaces.items()]}
    if isinstance(space, Tuple):
        return {"type": "Tuple", "spaces": [_describe(child) for child in space.spaces]}
    if isinstance(space, Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
    array = {"shape": [int(side) for side in space.shape or ()], "dtype": str(space.dtype)}
    if isinstance(space, MultiDiscrete):
        return {"type": "MultiDiscrete", **array, "nvec": _bounds(space.nvec), "start": _bounds(space.start)}
    if isinstance(space, Box):
        return {"type": "Box", **array, "low": _bounds(space.low), "high": _bounds(space.high)}
    return {"type": "MultiBinary", **array}


def _rebuild(data: Mapping[str, Any], allowance: list[int]) -> Space[Any]:
    """`allowance` holds how many more elements may be allocated, so that a hostile file cannot exhaust memory."""
    kind = data["type"]
    if kind == "Dict":
        return Dict([(key, _rebuild(child, allowance)) for key, child in data["spaces"]])
    if kind == "Tuple":
        return Tuple([_rebuild(child, allowance) for child in data["spaces"]])
    if kind == "Discrete":
        return Discrete(data["n"], start=data["start"])
    shape, dtype = tuple(data["shape"]), np.dtype(str(data["dtype"]))
    if len(shape) > 16 or not all(type(side) is int and side > 0 for side in shape) or dtype.kind not in "biuf":
        raise ValueError(f"bad shape or type {quoted(shape)}")
    allowance[0] -= math.prod(shape)
    if allowance[0] < 0:
        raise ValueError("the spaces are too large")

    def array(name: str) -> np.ndarray:
        return np.broadcast_to(np.array(data[name], dtype), math.prod(shape)).reshape(shape).copy()

    if kind == "Box":
        return Box(array("low"), array("high"), dtype=dtype.type)
    if kind == "MultiDiscrete":
        return MultiDiscrete(array("nvec"), dtype=dtype.type, start=array("start"))
    if kind == "MultiBinary":
        return MultiBinary(shape[0] if len(shape) == 1 else shape)
    raise ValueError(f"unknown space {quoted(kind)}")
