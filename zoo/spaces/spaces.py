"""All that a policy knows about its environment."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium.spaces import Box, Space, Tuple

from zoo.errors import UsageError, first_line, printable, quoted
from zoo.spaces.arrays import as_rows, holds_numbers
from zoo.spaces.leaves import LARGEST_ONE_HOT, Leaf, assemble, board_layout, brief, choice_counts, image_layout, leaves
from zoo.spaces.lists import MOST_ROWS, table_space
from zoo.spaces.masks import MASK, as_legal, bit_count, flat_mask, with_bits_last
from zoo.spaces.serialise import space_from_json, space_to_json

MAX_ELEMENTS = 1 << 24
MAX_LEAVES = 1024
WIDEST_RANGE = 1e38
"""Bounds further apart are a float's own limits, which stand for no bound."""
UNRECORDED_WIDEST_RANGE = 1e6
"""That of a saved model which does not state its own."""
MOST_LEVELS = 32
MOST_NAMES = 4096
LONGEST_NAME = 60


class RowSet(NamedTuple):
    """Parts of an observation that have a row for each of some entities, whose order means nothing."""

    keys: tuple[str, ...]
    first_action: int | None = None
    """If the action has an element or a choice for each row: where those begin."""


class Board(NamedTuple):
    """A part of an observation whose elements lie on a small grid."""

    key: str
    levels: int = 0
    """If its numbers stand for kinds of piece: how many there are, counting from its lower bound."""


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
    masks_bits: bool = False
    """Whether masks also cover MultiBinary actions."""
    offsets: Mapping[str, list[float]] = field(default_factory=dict)
    """This and the next two say how observations are read. `Leaf` explains each."""
    small_bytes: tuple[str, ...] = ()
    largest_one_hot: int = LARGEST_ONE_HOT
    widest_range: float = WIDEST_RANGE
    """A Box action is rescaled to its bounds unless they are further apart than this."""
    list_rows: Mapping[str, int] = field(default_factory=dict)
    """For each Sequence or Graph, the rows of its table."""
    row_sets: tuple[RowSet, ...] = ()
    boards: tuple[Board, ...] = ()
    observation_names: tuple[str, ...] = field(default=(), compare=False)
    action_names: tuple[str, ...] = field(default=(), compare=False)
    """For each choice of a Discrete, or else for each element."""
    is_from_table: bool = False
    """Whether they were guessed from a log's columns, so that an environment's own may be wider."""
    board_moves: str = ""
    """`cells` or `columns`, if the first choices of the action are those of the first board."""

    def __post_init__(self) -> None:
        for found in (self.observation_leaves, self.action_leaves):
            size = sum(sum(choice_counts(leaf.space)) or math.prod(leaf.space.shape) for leaf in found)
            if not 0 < size <= MAX_ELEMENTS or len(found) > MAX_LEAVES:
                raise UsageError(f"A space must hold from 1 to {MAX_ELEMENTS:,} numbers in at most {MAX_LEAVES} parts.")
        self.state_leaves  # noqa: B018  Listing them refuses an unsupported space.
        if sum(len(choice_counts(leaf.space)) for leaf in self.action_leaves) > MAX_LEAVES:
            raise UsageError(f"An action may make at most {MAX_LEAVES:,} discrete choices.")

    @cached_property
    def observation_leaves(self) -> list[Leaf]:
        return [self._as_read(leaf) for leaf in leaves(self.observation, "observation")]

    @cached_property
    def state_leaves(self) -> list[Leaf]:
        return [] if self.state is None else [self._as_read(leaf) for leaf in leaves(self.state, "state")]

    @cached_property
    def action_leaves(self) -> list[Leaf]:
        return list(leaves(self.action, "action"))

    @cached_property
    def goal_leaves(self) -> tuple[Leaf, Leaf] | None:
        """The achieved and the desired goal, if observations have Gymnasium-Robotics' form."""
        by_path = {leaf.path: leaf for leaf in self.observation_leaves}
        achieved = by_path.get(("achieved_goal",))
        desired = by_path.get(("desired_goal",))
        return (achieved, desired) if achieved and desired and achieved.shape == desired.shape else None

    @cached_property
    def mask_size(self) -> int:
        """How many discrete choices there are."""
        return sum(sum(choice_counts(leaf.space)) for leaf in self.action_leaves)

    @cached_property
    def mask_width(self) -> int:
        """The entries of a mask as a policy gets it."""
        return self.mask_size + (2 * bit_count(self.action_leaves) if self.masks_bits else 0)

    def _as_read(self, leaf: Leaf) -> Leaf:
        offset = self.offsets.get(leaf.key)
        rows = self.list_rows.get(leaf.key)
        return replace(
            leaf,
            space=table_space(leaf.list_space, rows) if rows else leaf.space,
            offset=None if offset is None else np.array(offset, np.float64).reshape(leaf.shape),
            has_small_bytes=leaf.key in self.small_bytes,
            largest_one_hot=self.largest_one_hot,
        )

    def leaves_of(self, row_set: RowSet) -> list[Leaf]:
        return [leaf for leaf in self.observation_leaves if leaf.key in row_set.keys]

    @property
    def pointed_set(self) -> RowSet | None:
        """The rows that the action refers to."""
        return next((row_set for row_set in self.row_sets if row_set.first_action is not None), None)

    def read_mask(self, mask: Any) -> np.ndarray:
        """An environment's mask as a policy gets it. None allows everything."""
        if mask is None:
            return np.ones(self.mask_width, bool)
        flat = flat_mask(mask, self.action)
        if not holds_numbers(flat):
            raise UsageError(f"The action mask {quoted(mask)} is not an array of booleans or numbers.")
        if len(flat) == self.mask_size and not self.masks_bits:
            return as_legal(flat)
        bits = bit_count(self.action_leaves)
        if bits and len(flat) - self.mask_size in (bits, 2 * bits):
            return with_bits_last(flat, self.action_leaves, (len(flat) - self.mask_size) // bits)
        wanted = f"one entry for each of the {self.mask_size} discrete choices"
        if bits:
            wanted += f", and one or two for each of the {bits} bits"
        raise UsageError(f"The action mask has {len(flat)} entries, but {brief(self.action)} needs {wanted}.")

    @property
    def has_continuous_actions(self) -> bool:
        return any(isinstance(leaf.space, Box) for leaf in self.action_leaves)

    def kinds(self, pixels: bool = False) -> list[str]:
        """Which of an agent's presets for kinds of spaces apply, from the least specific to the most."""
        has_images = pixels or any(_is_picture(leaf.space) for leaf in self.observation_leaves)
        has_real_numbers = any(_holds_real_numbers(leaf.space) for leaf in self.observation_leaves)
        applies = {
            "continuous": self.has_continuous_actions,
            "discrete_control": has_real_numbers and not (has_images or self.has_continuous_actions),
            "goals": self.goal_leaves is not None and not pixels,
            "images": has_images,
            "pixels": pixels,
        }
        return [kind for kind, holds in applies.items() if holds]

    def layout(self) -> dict[str, tuple[tuple[int, ...], type]]:
        """The shape and type of each array in one row of a policy's inputs."""
        arrays = {leaf.key: (leaf.space.shape, leaf.dtype) for leaf in self.observation_leaves + self.state_leaves}
        return arrays | ({MASK: ((self.mask_width,), np.bool_)} if self.masked else {})

    def stack(self, observations: Sequence[Any], masks: Sequence[Any] | None = None) -> dict[str, np.ndarray]:
        """Raw observations, and any masks, as a policy's inputs."""
        arrays: dict[str, np.ndarray] = {
            leaf.key: np.array([leaf.read(observation) for observation in observations], leaf.dtype)
            for leaf in self.observation_leaves
        }
        if masks is not None:
            if len(masks) != len(observations):
                raise UsageError(f"There are {len(observations)} observations but {len(masks)} masks.")
            arrays[MASK] = np.array([self.read_mask(mask) for mask in as_rows(masks)])
        return arrays

    def unbatch(self, observations: Any) -> list[Any]:
        """A vector environment's batch as a list of observations."""
        is_reset_pair = isinstance(observations, tuple) and len(observations) == 2 and isinstance(observations[1], dict)
        if is_reset_pair and not isinstance(self.observation, Tuple):
            raise UsageError("This is the pair that reset returns. Unpack it: observations, info = env.reset().")
        columns = [leaf.column(observations) for leaf in self.observation_leaves]
        for leaf, column in zip(self.observation_leaves, columns, strict=True):
            if not leaf.is_converted and np.shape(column) == leaf.shape and leaf.shape != (1,):
                raise UsageError(f"The {leaf.name} has no axis for the batch. For one observation, use act.")
        return [assemble(self.observation, iter(parts)) for parts in zip(*columns, strict=True)]

    def to_json(self) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in self.__dataclass_fields__}
        fields |= {name: list(fields[name]) for name in ("small_bytes", "observation_names", "action_names")}
        fields["row_sets"] = [[list(keys), first_action] for keys, first_action in self.row_sets]
        fields["boards"] = [list(board) for board in self.boards]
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
        reward_size = data["reward_size"]
        seats = data["seats"]
        if not all(type(count) is int and 1 <= count <= MAX_LEAVES for count in (reward_size, seats)):
            raise ValueError("bad reward_size or seats")
        list_rows = {key: int(rows) for key, rows in dict(data.get("list_rows", {})).items()}
        if not all(0 < rows <= MOST_ROWS for rows in list_rows.values()):
            raise ValueError("bad list_rows")
        spaces = cls(
            space_from_json(data["observation"], allowance),
            space_from_json(data["action"], allowance),
            bool(data["masked"]),
            None if data["state"] is None else space_from_json(data["state"], allowance),
            reward_size,
            seats,
            bool(data["masks_bits"]),
            dict(data["offsets"]),
            tuple(data["small_bytes"]),
            int(data["largest_one_hot"]),
            float(data.get("widest_range", UNRECORDED_WIDEST_RANGE)),
            list_rows,
            tuple(RowSet(tuple(keys), first) for keys, first in data.get("row_sets", ())),
            tuple(Board(key, int(levels)) for key, levels in data.get("boards", ())),
            as_names(data.get("observation_names")),
            as_names(data.get("action_names")),
            bool(data.get("is_from_table")),
            data.get("board_moves", ""),
        )
        spaces._require_structure()
        return spaces

    def _require_structure(self) -> None:
        by_key = {leaf.key: leaf for leaf in self.observation_leaves}
        for keys, first in self.row_sets:
            (rows,) = {by_key[key].shape[0] for key in keys}
            if first is not None and not (type(first) is int and 0 <= first <= max(0, self.mask_size - rows)):
                raise ValueError("bad row_sets")
        if not all(board_layout(by_key[key].space) and 0 <= levels <= MOST_LEVELS for key, levels in self.boards):
            raise ValueError("bad boards")
        if self.board_moves and not 0 < self.board_places[self.board_moves] <= self.mask_size:
            raise ValueError("bad board_moves")

    @property
    def board_places(self) -> dict[str, int]:
        """How many cells and columns the first board has."""
        leaf = next((leaf for leaf in self.observation_leaves if self.boards and leaf.key == self.boards[0].key), None)
        layout = board_layout(leaf.space) if leaf else None
        return {"cells": layout[1] * layout[2], "columns": layout[2]} if layout else {}


def as_names(given: Any, count: int | None = None) -> tuple[str, ...]:
    """Nothing, unless it is a list of `count` names."""
    is_list = hasattr(given, "__len__") and not isinstance(given, str | Mapping)
    if not is_list or len(given) > MOST_NAMES or count not in (None, len(given)):
        return ()
    return tuple(" ".join(printable(str(name)).split())[:LONGEST_NAME] for name in given)


def _is_picture(space: Space[Any]) -> bool:
    return bool(image_layout(space) and not board_layout(space))


def _holds_real_numbers(space: Space[Any]) -> bool:
    return isinstance(space, Box) and np.issubdtype(space.dtype, np.floating)
