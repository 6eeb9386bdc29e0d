"""Deciding how to read each part of an observation from its values, where its type alone would mislead."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from zoo.spaces.leaves import Leaf
from zoo.spaces.spaces import Spaces

SMALL_BOUND = 128
SMALL_VALUE = 32
"""Bytes that stay below this are taken for numbers. A dark picture loses nothing by that: it is standardised."""
LARGE_VALUE = 2**16
"""Beyond this, float32 cannot tell apart numbers that differ by 0.01."""


def _has_small_bytes(leaf: Leaf, values: np.ndarray | None) -> bool:
    if leaf.dtype != np.uint8:
        return False
    return leaf.bounds[1].max() < SMALL_BOUND or (values is not None and values.max() < SMALL_VALUE)


def _offset(leaf: Leaf, values: np.ndarray) -> list[float] | None:
    """The typical value of each element that is large, or large for how little it moves. 0 for the others."""
    if leaf.dtype != np.float32 or np.can_cast(values.dtype, np.float32) or not np.isfinite(values).all():
        return None
    typical = np.median(values.astype(np.float64), 0)
    spread = np.ptp(values.astype(np.float64), 0)
    moves_little = (spread > 0) & (np.abs(typical) > LARGE_VALUE * spread)
    is_lossy = moves_little | (np.abs(typical) > LARGE_VALUE)
    return np.where(is_lossy, typical, 0).ravel().tolist() if is_lossy.any() else None


def with_readings(spaces: Spaces, observations: Sequence[Any], trusts_space: bool) -> Spaces:
    """Spaces that say how to read these raw observations. With `trusts_space`, only its bounds are consulted."""
    offsets = {}
    small_bytes = []
    for leaf in spaces.observation_leaves:
        if leaf.is_converted:
            continue
        values = None if trusts_space else np.stack([leaf.read(observation) for observation in observations])
        if _has_small_bytes(leaf, values):
            small_bytes.append(leaf.key)
        if values is not None and (offset := _offset(leaf, values)):
            offsets[leaf.key] = offset
    return replace(spaces, offsets=offsets, small_bytes=tuple(small_bytes))
