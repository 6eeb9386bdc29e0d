"""All that a policy knows about its environment."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from gymnasium.spaces import Box, Space

from zoo.errors import UsageError, first_line
from zoo.spaces.leaves import Leaf, choice_counts, image_layout, leaves
from zoo.spaces.masks import MASK, flat_mask
from zoo.spaces.serialise import space_from_json, space_to_json

MAX_ELEMENTS = 1 << 24
MAX_LEAVES = 1024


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
        return {key: space_to_json(value) if isinstance(value, Space) else value for key, value in fields.items()}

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
            space_from_json(data["observation"], allowance),
            space_from_json(data["action"], allowance),
            bool(data["masked"]),
            None if data["state"] is None else space_from_json(data["state"], allowance),
            reward_size,
            seats,
        )
