"""Checks, at every step, that what an environment gives lies in its space."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from zoo.errors import UsageError, ZooError, quoted, tell
from zoo.spaces.arrays import as_array, holds_numbers
from zoo.spaces.leaves import Leaf, brief

FLOAT32_MAX = float(np.finfo(np.float32).max)
PLAIN_NUMBERS = (float, int, np.number)
SLACK = 1e-3
"""The share of a Box's range by which a value may pass a bound unremarked, as rounding makes it do."""


def _limits(leaf: Leaf, checks_box: bool) -> tuple[np.ndarray, np.ndarray]:
    """Finite bounds on the stored values, so that one comparison also finds NaN and infinity."""
    low, high = leaf.bounds
    if isinstance(leaf.space, Box):
        if not checks_box:
            return np.asarray(-FLOAT32_MAX, np.float32), np.asarray(FLOAT32_MAX, np.float32)
        low, high = (np.clip(bound, -FLOAT32_MAX, FLOAT32_MAX) for bound in (low, high))
        slack = SLACK * np.minimum(high - low, 1 + np.minimum(np.abs(low), np.abs(high)))
        offset = 0 if leaf.offset is None else leaf.offset
        low, high = (
            np.asarray(np.clip(bound - offset, -FLOAT32_MAX, FLOAT32_MAX)) for bound in (low - slack, high + slack)
        )
        return low.astype(np.float32), high.astype(np.float32)
    return low, high


def _has_narrow_bounds(byte_leaf: Leaf) -> bool:
    low, high = byte_leaf.bounds
    return bool(low.max() > 0 or high.min() < 255)


def resting_value(leaf: Leaf) -> np.ndarray:
    """A stored value that passes the checks, for the rows of environments that have not started."""
    low, high = leaf.bounds
    return np.clip(0, low, high) if leaf.offset is None else np.zeros(leaf.shape)


def read_reward(reward: Any, size: int | None = None) -> Any:
    """One step's reward as a float, or as a new flat array of several. `size` is how many earlier ones had."""
    if isinstance(reward, PLAIN_NUMBERS) and size in (1, None):
        return float(reward)
    array = as_array(reward).ravel()
    if not holds_numbers(array):
        raise UsageError(f"The environment's step gave the reward {quoted(reward)}, which is not a number.")
    if size is not None:
        require_reward_size(len(array), size)
    return float(array[0]) if len(array) == 1 else array.astype(np.float64)


def require_reward_size(given: int, size: int) -> None:
    if given != size:
        raise UsageError(
            f"The environment gave a reward of size {given}, where its reward_space or its first reward has the size "
            f"{size}. Give the same shape at every step."
        )


def require_finite_rewards(rewards: Any) -> None:
    if not (abs(rewards) <= FLOAT32_MAX).all():
        raise ZooError("The environment gave a non-finite reward (NaN, None, infinity, or more than 3e38).")


class ValueCheck:
    """Works on batches, of NumPy arrays or torch tensors alike.

    A Box value outside its bounds is still read correctly, so it gets one warning. Any other fault is an error.
    """

    def __init__(self, parts: Sequence[Leaf], checks_boxes: bool) -> None:
        can_be_wrong = [leaf for leaf in parts if leaf.dtype != np.uint8 or (checks_boxes and _has_narrow_bounds(leaf))]
        self._leaves = {leaf.key: leaf for leaf in can_be_wrong}
        self._limits: dict[str, Any] = {leaf.key: _limits(leaf, checks_boxes) for leaf in can_be_wrong}

    def __call__(self, arrays: Mapping[str, Any]) -> None:
        for key, (low, high) in self._limits.items():
            if (values := arrays.get(key)) is None:
                continue
            if not isinstance(values, np.ndarray) and isinstance(low, np.ndarray):
                as_tensor = (values if values.is_floating_point() else values.long()).new_tensor
                low, high = self._limits[key] = as_tensor(low), as_tensor(high)
            is_inside = (low <= values) & (values <= high)
            if not is_inside.all():
                self._report(self._leaves[key], as_array(values), as_array(is_inside))

    def _report(self, leaf: Leaf, values: np.ndarray, is_inside: np.ndarray) -> None:
        if not np.isfinite(values).all():
            raise ZooError(f"The environment gave a non-finite {leaf.name} (NaN or infinity) for {brief(leaf.space)}.")
        row, *element = np.argwhere(~is_inside)[0].tolist()
        given = values[row] if leaf.offset is None else values[row] + leaf.offset
        place = f" at index {', '.join(map(str, element))}" if given.size > 1 else ""
        low, high = (bound[tuple(element)] for bound in leaf.bounds)
        fault = leaf.misfit(f"it is {given[tuple(element)]:.10g}{place}, outside {low:.10g} to {high:.10g}")
        if not isinstance(leaf.space, Box):
            raise fault
        tell(f"{fault} It is used as it is. Correct the value or the bounds.")
        self._limits[leaf.key] = _limits(leaf, checks_box=False)
