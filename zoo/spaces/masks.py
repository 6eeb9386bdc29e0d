"""Action masks, in the forms that environments give them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Dict, MultiBinary, Tuple

from zoo.spaces.arrays import as_array
from zoo.spaces.leaves import Leaf, choice_counts

MASK = "mask"
MASK_KEYS = ("action_mask", "action_masks")


def flat_mask(mask: Any, space: Any = None) -> np.ndarray:
    """Gymnasium gives the mask of a nested or MultiDiscrete space in parts. This puts them end to end."""
    if isinstance(mask, Mapping):
        children = space.spaces if isinstance(space, Dict) else dict.fromkeys(mask)
        parts = [(mask.get(key), child) for key, child in children.items()]
    elif isinstance(mask, tuple | list) and not all(np.isscalar(part) for part in mask):
        parts = list(zip(mask, space.spaces if isinstance(space, Tuple) else [None] * len(mask), strict=False))
    else:
        return as_array(mask).ravel()
    return np.concatenate([flat_mask(part, child) for part, child in parts if part is not None] or [np.zeros(0)])


def bit_count(action_leaves: Sequence[Leaf]) -> int:
    return sum(math.prod(leaf.shape) for leaf in action_leaves if isinstance(leaf.space, MultiBinary))


def with_bits_last(flat: np.ndarray, action_leaves: Sequence[Leaf], entries_per_bit: int) -> np.ndarray:
    """A mask that covers MultiBinary actions, as the discrete choices and then (may be 0, may be 1) for each bit."""
    choices = []
    bits = []
    for leaf in action_leaves:
        is_binary = isinstance(leaf.space, MultiBinary)
        size = entries_per_bit * math.prod(leaf.shape) if is_binary else sum(choice_counts(leaf.space))
        part = flat[:size]
        flat = flat[size:]
        if not is_binary:
            choices.append(part)
        elif entries_per_bit == 2:
            bits.append(part)
        elif part.dtype == bool:  # True where the bit may be set.
            bits.append(np.stack([np.ones_like(part), part], 1).ravel())
        else:  # Gymnasium's convention: 0 and 1 force a bit, and 2 leaves it free.
            bits.append(np.stack([part != 1, part != 0], 1).ravel())
    return np.concatenate(choices + bits).astype(bool)


def mask_in(holder: Any) -> Any:
    """The mask in an info, or in a Dict observation. None if there is none."""
    if not isinstance(holder, dict):
        return None
    return holder.get("action_mask", holder.get("action_masks"))


def mask_of(env: Any, info: Mapping[str, Any], observation: Any = None) -> Any:
    """From the info, the observation, or the environment's `action_masks`. None if none has one."""
    for holder in (info, observation):
        if (mask := mask_in(holder)) is not None:
            return mask
    if not env.has_wrapper_attr("action_masks"):
        return None
    masks = env.get_wrapper_attr("action_masks")
    return masks() if callable(masks) else masks


def with_mask_of(observation: Any, info: Any) -> Any:
    """The info with the observation's mask, for a wrapper that stacks or replaces the observation."""
    mask = mask_in(observation)
    return info if mask is None or mask_in(info) is not None else {**(info or {}), "action_mask": mask}


def as_legal(flat: np.ndarray) -> np.ndarray:
    """Floats that are never positive are meant to be added to logits: 0 allows an action, and −inf forbids it."""
    is_additive = flat.dtype.kind == "f" and flat.max(initial=0) == 0
    return flat == 0 if is_additive else flat.astype(bool)


LATE_MASK = (
    "The environment has begun to give action masks, which are not obeyed because its first steps gave none. "
    "Give a mask from reset on, all true where every action is legal."
)


def without_mask(observation: Any, info: Any) -> tuple[Any, Any]:
    """PettingZoo puts the mask either beside the observation or in `info`."""
    if isinstance(observation, dict) and set(observation) == {"observation", "action_mask"}:
        return observation["observation"], observation["action_mask"]
    return observation, mask_in(info)
