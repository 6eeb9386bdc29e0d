"""Whether a model that was trained on one environment can play another."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.spaces import Box, MultiBinary

from zoo.errors import UsageError, tell
from zoo.spaces.leaves import Leaf, brief, choice_counts
from zoo.spaces.readings import LARGE_VALUE, SMALL_BOUND
from zoo.spaces.resizing import counts_in_environment, with_rows
from zoo.spaces.spaces import Spaces


def _shapes(spaces: Spaces) -> tuple[Any, ...]:
    found = spaces.observation_leaves + spaces.state_leaves + spaces.action_leaves
    sizes = [(leaf.key, leaf.shape, choice_counts(leaf.space)) for leaf in found]
    return sizes, spaces.reward_size, spaces.seats


def _have_equal_bounds(trained: Leaf, given: Leaf) -> bool:
    return np.allclose(trained.bounds, given.bounds, rtol=1e-5, atol=0)


def _kind(leaf: Leaf) -> tuple[Any, ...]:
    """What decides how a part's numbers are read or written."""
    is_action = leaf.key.startswith("action")
    if is_action:
        return isinstance(leaf.space, Box), leaf.space.dtype.kind == "f"
    return isinstance(leaf.space, MultiBinary), leaf.dtype


def _has_other_values(trained: Leaf, given: Leaf) -> bool:
    if trained.offset is not None and given.offset is not None:
        return not np.allclose(trained.offset, given.offset, rtol=0.01, atol=LARGE_VALUE)
    is_decided_by_values = trained.dtype == np.uint8 and trained.bounds[1].max() >= SMALL_BOUND
    return is_decided_by_values and trained.has_small_bytes != given.has_small_bytes


def _require_same_columns(trained: Spaces, given: Spaces, env_name: str) -> None:
    """A log shows how many numbers there are, and only those actions that were tried."""
    (columns,), (tried,) = trained.observation_leaves, trained.action_leaves
    sizes = [math.prod(leaf.shape) for leaf in given.observation_leaves]
    is_flat = len(sizes) == 1 and len(given.observation_leaves[0].shape) <= 1 and not given.observation_leaves[0].path
    if not is_flat or sizes != list(columns.shape):
        raise UsageError(
            f"The model does not fit {env_name}: it reads a flat array of {columns.shape[0]} numbers, and the "
            f"environment has {brief(given.observation)}. Flatten that, or learn again with another --observation."
        )
    allowed = given.action_leaves[0]
    is_within = allowed.shape == tried.shape and not allowed.path
    if is_within:
        margin = 1e-5 * (tried.bounds[1] - tried.bounds[0])
        is_within = bool((allowed.bounds[0] <= tried.bounds[0] + margin).all())
        is_within &= bool((tried.bounds[1] - margin <= allowed.bounds[1]).all())
    if not is_within or (given.masked and allowed.space != tried.space):
        raise UsageError(
            f"The model does not fit {env_name}: its log's actions were {brief(tried.space)}, and the environment "
            f"takes {brief(given.action)}."
        )
    for own, theirs in (
        (trained.observation_names, given.observation_names),
        (trained.action_names, given.action_names),
    ):
        if own != theirs and len(set(own) & set(theirs)) == len(own) > 0:
            raise UsageError(
                f"The model does not fit {env_name}: it has {', '.join(own)}, and the environment has them in the "
                f"order {', '.join(theirs)}. Learn again, with that order in --observation or --choices."
            )


def adapted(trained: Spaces, given: Spaces, env_name: str) -> Spaces:
    """The trained spaces with the given environment's masks and rows. Refuses one that the policy would misread."""
    if trained.is_from_table:
        _require_same_columns(trained, given, env_name)
        return replace(trained, masked=given.masked)
    if trained.row_sets:
        trained = with_rows(trained, counts_in_environment(trained, given))
    given_lists = {leaf.key for leaf in given.observation_leaves if leaf.list_space is not None}
    given = replace(given, list_rows={key: rows for key, rows in trained.list_rows.items() if key in given_lists})
    if _shapes(trained) != _shapes(given):
        raise UsageError(
            f"The model does not fit {env_name}: it maps {brief(trained.observation)} to {brief(trained.action)}, "
            f"and the environment has {brief(given.observation)} and {brief(given.action)}."
        )
    pairs = zip(
        trained.observation_leaves + trained.action_leaves, given.observation_leaves + given.action_leaves, strict=True
    )
    for before, now in pairs:
        change = f"its {before.name} was {brief(before.space)} in training, and is {brief(now.space)} here"
        # Other bounds on an observation are common in a larger variant of a task, and do not change how it is read.
        may_differ = isinstance(before.space, Box) and before.key.startswith("observation")
        if _kind(before) != _kind(now) or not (may_differ or _have_equal_bounds(before, now)):
            raise UsageError(f"The model does not fit {env_name}: {change}.")
        if not _have_equal_bounds(before, now):
            tell(f"The model may play {env_name} badly: {change}.")
        elif _has_other_values(before, now):
            tell(
                f"The model may play {env_name} badly: the values of its {before.name} are far from those in training."
            )
    if trained.masked and not given.masked:
        tell(f"The model was trained with action masks, and {env_name} gives none. It may choose illegal actions.")
    names: dict[str, Any] = {
        name: getattr(trained, name) or getattr(given, name) for name in ("observation_names", "action_names")
    }
    return replace(trained, masked=given.masked, masks_bits=given.masks_bits, **names)
