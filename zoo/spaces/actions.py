"""From the one flat row of numbers that a policy chooses to a member of the action space.

In that row a discrete choice is its index from 0, and a bounded Box element runs from -1 to 1 whatever its real
bounds. Rows are stored as sampled; clipping and rescaling happen only here, on the way to the environment.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiBinary

from zoo.errors import UsageError
from zoo.spaces.leaves import assemble, choice_counts
from zoo.spaces.spaces import WIDEST_RANGE, Spaces


def has_bounds(low: np.ndarray, high: np.ndarray, widest_range: float = WIDEST_RANGE) -> np.ndarray:
    """For each element. The bounds are halved first, so that their difference cannot overflow."""
    return high.astype(np.float64) / 2 - low.astype(np.float64) / 2 <= widest_range / 2


def is_bounded(space: Any, widest_range: float = WIDEST_RANGE) -> bool:
    return isinstance(space, Box) and bool(has_bounds(space.low, space.high, widest_range).all())


def require_bounded(spaces: Spaces, agent: str) -> int:
    """The width of an action, for an agent that can only choose numbers between bounds."""
    for leaf in spaces.action_leaves:
        if not is_bounded(leaf.space):
            raise UsageError(f"{agent} needs Box actions with finite bounds, not {leaf.space}. Use ppo.")
    return ActionDecoder(spaces).width


class ActionPart(NamedTuple):
    """One leaf of the action space: `clip(row[columns] * scale + offset, low, high)`."""

    space: Any
    columns: slice
    scale: Any
    offset: Any
    low: Any
    high: Any

    @property
    def needs_doubles(self) -> bool:
        """Whether it holds numbers that float32 would round."""
        return self.scale is not None and not np.can_cast(self.space.dtype, np.float32)


def _part(space: Any, first_column: int, widest_range: float) -> ActionPart:
    columns = slice(first_column, first_column + math.prod(space.shape))
    if not isinstance(space, Box):
        start = 0 if isinstance(space, MultiBinary) else np.ravel(space.start).astype(np.int64)
        return ActionPart(space, columns, None, start, None, None)
    low, high = space.low.ravel().astype(np.float64), space.high.ravel().astype(np.float64)
    if space.dtype.kind in "iu":  # As a float, the greatest 64-bit integer rounds up to one that would overflow.
        high = np.where(high > 2**53, np.nextafter(high, 0), high)
    rescaled = has_bounds(low, high, widest_range)
    near_low, near_high = np.where(rescaled, low, -1), np.where(rescaled, high, 1)
    offset = np.clip((near_high + near_low) / 2, np.minimum(low + 1, high), np.maximum(high - 1, low))
    offset = np.where(rescaled, (near_high + near_low) / 2, offset)
    return ActionPart(space, columns, (near_high - near_low) / 2, offset, low, high)


class ActionDecoder:
    def __init__(self, spaces: Spaces) -> None:
        self.space = spaces.action
        self.parts: list[ActionPart] = []
        self.width = 0
        for leaf in spaces.action_leaves:
            self.parts.append(_part(leaf.space, self.width, spaces.widest_range))
            self.width = self.parts[-1].columns.stop
        self._nested = bool(spaces.action_leaves[0].path)
        self._start = int(self.space.start) if isinstance(self.space, Discrete) else None

    @staticmethod
    def _decode(part: ActionPart, rows: np.ndarray) -> np.ndarray:
        values = rows[:, part.columns]
        if part.scale is None:
            values = values.astype(np.int64) + part.offset
        else:
            values = np.minimum(np.maximum(values * part.scale + part.offset, part.low), part.high)
            if part.space.dtype.kind != "f":
                values = values.round()
        return values.astype(part.space.dtype, copy=False).reshape(len(rows), *part.space.shape)

    def batched(self, rows: np.ndarray) -> Any:
        """One action whose arrays have a leading axis, as a vector environment takes it."""
        if self._start is not None:  # The commonest space, in a fraction of the time.
            return rows[:, 0].astype(np.int64) + self._start
        return assemble(self.space, (self._decode(part, rows) for part in self.parts), len(rows))

    def each(self, rows: np.ndarray) -> list[Any]:
        """A member of the action space for each row."""
        if self._start is not None:  # The commonest space, in a tenth of the time.
            return [int(index) + self._start for (index,) in rows.tolist()]
        columns = []
        for part in self.parts:
            values = self._decode(part, rows)
            columns.append(
                values.tolist() if isinstance(part.space, Discrete) else [values[i, ...] for i in range(len(rows))]
            )
        return (
            [assemble(self.space, iter(parts)) for parts in zip(*columns, strict=True)] if self._nested else columns[0]
        )


def legal_action(space: Any, mask: Any, rng: np.random.Generator) -> Any:
    """A random action that an environment's mask allows. The space's own generator is left alone."""
    spaces = Spaces(Discrete(1), space)
    legal = spaces.read_mask(mask)
    choices = legal[: spaces.mask_size]
    bits = legal[spaces.mask_size :]
    row: list[Any] = []
    for leaf in spaces.action_leaves:
        size = math.prod(leaf.shape)
        if isinstance(leaf.space, Box):
            row.extend(rng.uniform(-1, 1, size))
        elif isinstance(leaf.space, MultiBinary):
            allowed = bits[: 2 * size].reshape(size, 2) if len(bits) else np.ones((size, 2))
            row.extend((allowed + rng.random((size, 2))).argmax(1))
            bits = bits[2 * size :]
        for count in choice_counts(leaf.space):
            row.append((choices[:count] + rng.random(count)).argmax())
            choices = choices[count:]
    return ActionDecoder(spaces).each(np.array([row], np.float32))[0]
