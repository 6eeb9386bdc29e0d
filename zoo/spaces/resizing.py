"""The same spaces with another number of rows. A network that reads rows as a set has weights for any number."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple

from zoo.errors import UsageError
from zoo.spaces.leaves import Path
from zoo.spaces.lists import MOST_ROWS
from zoo.spaces.spaces import RowSet, Spaces
from zoo.spaces.structure import is_mask


def _longer(space: Any, added: int) -> Space[Any]:
    if isinstance(space, Discrete):
        return Discrete(int(space.n) + added, start=int(space.start))
    shape = (space.shape[0] + added, *space.shape[1:])
    if isinstance(space, MultiBinary):
        return MultiBinary(shape[0] if len(shape) == 1 else shape)
    if isinstance(space, MultiDiscrete):
        return MultiDiscrete(np.resize(space.nvec, shape), space.dtype, start=np.resize(space.start, shape))
    return Box(np.resize(space.low, shape), np.resize(space.high, shape), dtype=space.dtype)


def _changed(space: Space[Any], added: Mapping[Path, int], path: Path = ()) -> Space[Any]:
    if isinstance(space, Dict):
        return Dict([(key, _changed(child, added, (*path, key))) for key, child in space.spaces.items()])
    if isinstance(space, Tuple):
        return Tuple(_changed(child, added, (*path, index)) for index, child in enumerate(space.spaces))
    return _longer(space, added[path]) if added.get(path) else space


def row_counts(spaces: Spaces) -> tuple[int, ...]:
    return tuple(spaces.leaves_of(row_set)[0].shape[0] for row_set in spaces.row_sets)


def with_rows(spaces: Spaces, counts: Sequence[int]) -> Spaces:
    """With that many rows in each of its sets."""
    if not all(0 < count <= MOST_ROWS for count in counts):
        raise UsageError(f"A set must have from 1 to {MOST_ROWS:,} rows, not {', '.join(map(str, counts))}.")
    observation: dict[Path, int] = {}
    action: dict[Path, int] = {}
    list_rows = dict(spaces.list_rows)
    for row_set, before, count in zip(spaces.row_sets, row_counts(spaces), counts, strict=True):
        leaves = spaces.leaves_of(row_set)
        list_rows |= {leaf.key: count for leaf in leaves if leaf.is_converted}
        if row_set.first_action is not None:
            leaves += filter(is_mask, spaces.observation_leaves)
            action = {spaces.action_leaves[0].path: count - before}
        observation |= {leaf.path: count - before for leaf in leaves if not leaf.is_converted}
    resized = {"observation": _changed(spaces.observation, observation), "action": _changed(spaces.action, action)}
    return replace(spaces, list_rows=list_rows, **resized)  # type: ignore[arg-type]


def counts_in_environment(trained: Spaces, given: Spaces) -> list[int]:
    """The rows that the trained sets have in another environment."""

    def count(row_set: RowSet, before: int) -> int:
        leaves = given.leaves_of(row_set)
        if not leaves or not leaves[0].shape:
            return before
        if not leaves[0].is_converted:
            return leaves[0].shape[0]
        if row_set.first_action is None or not trained.mask_size:
            return max(before, leaves[0].shape[0])
        return before + given.mask_size - trained.mask_size

    return list(map(count, trained.row_sets, row_counts(trained)))


def counts_in_observations(spaces: Spaces, observations: Sequence[Any], mask: Any) -> tuple[int, ...]:
    """The rows that it takes to act on these. A list that is shorter than its table is padded."""

    def count(row_set: RowSet, before: int) -> int:
        leaf = spaces.leaves_of(row_set)[0]
        if not leaf.is_converted:
            value = leaf.pick(observations[0])
            return len(value) if np.ndim(value) == len(leaf.shape) else before
        if row_set.first_action is not None and mask is not None:
            return before + np.size(mask) - spaces.mask_size
        return max(before, *(leaf.rows_in(leaf.pick(observation)) for observation in observations))

    return tuple(map(count, spaces.row_sets, row_counts(spaces)))
