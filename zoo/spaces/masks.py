"""Action masks, in the forms that environments give them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

MASK = "mask"


def flat_mask(mask: Any) -> np.ndarray:
    """Gymnasium gives a mixed or MultiDiscrete space's mask in parts; policies take them end to end."""
    if isinstance(mask, dict):
        mask = tuple(mask.values())
    if isinstance(mask, tuple | list) and not all(np.isscalar(part) for part in mask):
        return np.concatenate([flat_mask(part) for part in mask if part is not None])
    return np.asarray(mask, bool).ravel()


def mask_of(env: Any, info: Mapping[str, Any]) -> Any:
    if "action_mask" in info:
        return info["action_mask"]
    return env.get_wrapper_attr("action_masks")() if env.has_wrapper_attr("action_masks") else None


def without_mask(observation: Any, info: dict[str, Any]) -> tuple[Any, Any]:
    """PettingZoo puts the mask either beside the observation or in `info`."""
    if isinstance(observation, dict) and set(observation) == {"observation", "action_mask"}:
        return observation["observation"], observation["action_mask"]
    return observation, info.get("action_mask")
