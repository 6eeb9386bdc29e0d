"""Whether an environment's spaces are those that a model was trained on, and which wrapper would make them so."""

import math
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Space

from zoo.envs.wrappers.sb3 import GOAL_KEY, is_picture, stacking_axis
from zoo.errors import UsageError
from zoo.spaces.leaves import choice_counts
from zoo_agents.imported.original import parts_of
from zoo_agents.imported.rl_zoo import Wrapping
from zoo_agents.imported.statistics import Statistics

MOST_BLANK_NUMBERS = 2048


def _is_transposed(saved: Any, given: Any) -> bool:
    return is_picture(given) and saved.shape == (given.shape[2], *given.shape[:2])


def observations_fit(saved: Space[Any], given: Space[Any]) -> bool:
    """Stable-Baselines3 saves the space of pictures after moving their channels to the front."""
    saved_parts, given_parts = parts_of(saved), parts_of(given)
    return saved_parts.keys() == given_parts.keys() and all(
        choice_counts(part) == choice_counts(given_parts[key])
        and (part.shape == given_parts[key].shape or _is_transposed(part, given_parts[key]))
        for key, part in saved_parts.items()
    )


def actions_fit(saved: Space[Any], given: Space[Any]) -> bool:
    if isinstance(saved, Box) and isinstance(given, Box) and saved.shape == given.shape:
        return np.allclose(saved.low, given.low) and np.allclose(saved.high, given.high)
    is_same_kind = isinstance(given, type(saved))
    return is_same_kind and saved.shape == given.shape and choice_counts(saved) == choice_counts(given)


def with_channels_last(space: Space[Any]) -> Space[Any]:
    """The likeliest layout of an environment that cannot be looked at."""
    if isinstance(space, Dict):
        return Dict([(key, with_channels_last(part)) for key, part in space.spaces.items()])
    if is_picture(space) and stacking_axis(space) == 0 and space.shape:
        return Box(0, 255, (*space.shape[1:], space.shape[0]), np.uint8)
    return space


def _size(space: Any) -> int:
    return math.prod(space.shape or ())


def stack_in_statistics(saved: Space[Any], statistics: Statistics) -> int:
    """RL Zoo normalises before it stacks, so the statistics are then those of one frame."""
    parts = parts_of(saved)
    counts = [_size(parts[key]) // max(1, moments.mean.size) for key, moments in statistics.observation.items()]
    return max([1, *counts])


def stacking(count: int, saved: Space[Any], statistics: Statistics) -> Wrapping:
    if stack_in_statistics(saved, statistics) == 1:
        return Wrapping("StackFrames", {"count": count})
    blank: list[float] = []
    for key, part in sorted(parts_of(saved).items()):
        if len(blank) + _size(part) // count > MOST_BLANK_NUMBERS:
            raise UsageError(
                f"Over {MOST_BLANK_NUMBERS:,} numbers that were normalised and then stacked cannot be imported."
            )
        moments = statistics.observation.get(key)
        blank += moments.mean.ravel().tolist() if moments else [0.0] * (_size(part) // count)
    return Wrapping("StackFrames", {"count": count, "blank": blank})


def _has_time_feature(saved: Any, given: Any) -> bool:
    if not (isinstance(saved, Box) and isinstance(given, Box) and len(given.shape) == 1):
        return False
    return saved.shape == (given.shape[0] + 1,) and saved.low[-1] == 0 and saved.high[-1] == 1


def _frames_in(saved: Any, given: Any) -> int:
    """How many of `given` were stacked into `saved`; 0 if it is no such stack."""
    if not (isinstance(saved, Box) and isinstance(given, Box) and given.shape):
        return 0
    count = _size(saved) // max(1, _size(given))
    low, high = (np.repeat(bound, count, stacking_axis(given)) for bound in (given.low, given.high))
    if is_picture(given):
        return count if count and observations_fit(saved, Box(low, high, dtype=np.uint8)) else 0
    return count if low.shape == saved.shape and np.allclose(low, saved.low) and np.allclose(high, saved.high) else 0


def missing_wrapper(saved: Space[Any], given: Space[Any], statistics: Statistics) -> Wrapping | None:
    """A wrapper that no file names, but whose marks the saved space bears."""
    saved_parts, given_parts = parts_of(saved), parts_of(given)
    if saved_parts.keys() != given_parts.keys():
        return None
    key = GOAL_KEY if GOAL_KEY in saved_parts else ""
    if _has_time_feature(saved_parts.get(key), given_parts.get(key)):
        return Wrapping("TimeFeature")
    count, *others = {_frames_in(part, given_parts[key]) for key, part in saved_parts.items()}
    return stacking(count, saved, statistics) if count > 1 and not others else None
