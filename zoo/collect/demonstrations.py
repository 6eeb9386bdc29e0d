"""From episodes in the environment's own terms to a rollout, as if the collector had played them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium.spaces import MultiBinary

from zoo.collect.rollout import Rollout
from zoo.errors import UsageError, ZooError, first_line, quoted
from zoo.policy import FIRST, LAST_REWARD
from zoo.spaces.actions import ActionDecoder, ActionPart, has_bounds
from zoo.spaces.arrays import as_array, as_rows, holds_numbers
from zoo.spaces.checks import ValueCheck
from zoo.spaces.leaves import Leaf, brief, choice_counts
from zoo.spaces.masks import MASK, mask_in
from zoo.spaces.spaces import Spaces

MOST_MEAN_EXCESS = 1.5
"""How far values may pass a bound on average, in halves of the range. Noise as wide as the range comes to 0.8."""
MOST_LEAST_EXCESS = 0.3
"""How far the nearest of them all may be from the range, in the same unit."""


class _Steps(NamedTuple):
    """One episode of T steps, as a policy reads it."""

    inputs: dict[str, np.ndarray]
    """[T + 1]"""
    actions: np.ndarray
    rewards: np.ndarray
    terminated: bool
    given_actions: dict[str, np.ndarray]
    """Each part in the environment's units, before any clipping."""


def field_of(episode: Any, name: str) -> Any:
    """An episode may be an object or a dict. None if it lacks this field."""
    return episode.get(name) if isinstance(episode, Mapping) else getattr(episode, name, None)


def _frame_stacks(frames: Sequence[Any], size: int) -> np.ndarray:
    """As in play, the first frame fills the first stack."""
    indices = np.arange(len(frames))[:, None] + np.arange(1 - size, 1)
    return np.array([as_array(frame) for frame in frames])[indices.clip(min=0)]


def _observations(leaf: Leaf, values: Any, frame_stack: int) -> np.ndarray:
    column = leaf.column(values)
    if frame_stack > 1 and np.shape(column[0]) == leaf.shape[1:]:
        column = _frame_stacks(column, frame_stack)
    array = leaf.convert_all(column)
    return (array if leaf.offset is None else array - leaf.offset).astype(leaf.dtype, copy=False)


def _action_columns(leaf: Leaf, part: ActionPart, array: np.ndarray) -> np.ndarray:
    """The inverse of `ActionDecoder`."""
    low, high = leaf.bounds
    rows = array.reshape(len(array), -1)
    if not np.isfinite(array).all():
        raise leaf.misfit("it is not finite")
    if part.scale is not None:
        return (rows.clip(part.low, part.high) - part.offset) / np.where(part.scale, part.scale, 1)
    if (is_outside := (array < low) | (array > high)).any():
        raise leaf.misfit(f"{array[is_outside][0]:g} is outside it")
    return rows - part.offset


def _masks(episode: Any, spaces: Spaces, count: int) -> np.ndarray:
    """From the infos or else the observations, each a list of dicts or a dict of arrays. Absent ones allow all."""
    for holder in (field_of(episode, "infos"), field_of(episode, "observations")):
        holder = dict(holder) if hasattr(holder, "columns") else as_rows(holder)
        given = [mask_in(item) for item in holder] if isinstance(holder, list) else as_rows(mask_in(holder))
        if given is None or all(mask is None for mask in given):
            continue
        if len(given) < count - 1:
            raise UsageError(f"It has {count - 1} actions but {len(given)} masks.")
        return np.stack([spaces.read_mask(mask) for mask in [*given, None][:count]])
    return np.ones((count, spaces.mask_width), bool)


def _require_legal(actions: np.ndarray, masks: np.ndarray, spaces: Spaces) -> None:
    """A policy gives a forbidden action no probability, so the loss of cloning one would have no bound."""
    choice_start = 0
    bit_start = spaces.mask_size
    for part in ActionDecoder(spaces).parts:
        if part.scale is not None or (isinstance(part.space, MultiBinary) and not spaces.masks_bits):
            continue
        chosen = actions[:, part.columns].astype(np.int64)
        if isinstance(part.space, MultiBinary):
            places = bit_start + 2 * np.arange(chosen.shape[1]) + chosen
            bit_start += 2 * chosen.shape[1]
        else:
            counts = np.array(choice_counts(part.space))
            places = choice_start + counts.cumsum() - counts + chosen
            choice_start += int(counts.sum())
        is_legal = np.take_along_axis(masks[:-1], places, 1).all(1)
        if not is_legal.all():
            raise UsageError(f"Its action at step {is_legal.argmin()} is one that its mask forbids.")


def _rewards(episode: Any, steps: int, size: int) -> np.ndarray:
    given = field_of(episode, "rewards")
    rewards = np.zeros((steps, size)) if given is None else as_array(given)
    if rewards.size != steps * size or not holds_numbers(rewards) or not np.isfinite(rewards).all():
        raise UsageError(f"It has {steps} actions, and needs a finite reward for each.")
    return rewards.reshape(steps, size).astype(np.float32)


def _has_terminated(episode: Any) -> bool:
    """An episode that does not say how it ended is taken to have terminated."""
    terminations = field_of(episode, "terminations")
    if terminations is not None:
        return bool(as_array(terminations).flat[-1])
    truncations = field_of(episode, "truncations")
    return truncations is None or not as_array(truncations).flat[-1]


def action_rows(taken: Any, spaces: Spaces, decoder: ActionDecoder) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Some actions as the rows that a policy would have chosen, and each of their parts in its own units."""
    given = {leaf.key: leaf.convert_all(leaf.column(taken)).astype(float) for leaf in spaces.action_leaves}
    parts = zip(spaces.action_leaves, decoder.parts, strict=True)
    return np.concatenate([_action_columns(leaf, part, given[leaf.key]) for leaf, part in parts], 1), given


def _read(episode: Any, spaces: Spaces, frame_stack: int) -> _Steps:
    observations = field_of(episode, "observations")
    taken = field_of(episode, "actions")
    if observations is None or taken is None:
        raise UsageError(f"An episode needs `observations` and `actions`, and this is {quoted(episode)}.")
    actions, given_actions = action_rows(taken, spaces, ActionDecoder(spaces))
    steps = len(actions)

    inputs = {}
    for leaf in spaces.observation_leaves:
        column = _observations(leaf, observations, frame_stack)
        if len(column) not in (steps, steps + 1):
            raise UsageError(f"It has {steps} actions but {len(column)} observations.")
        inputs[leaf.key] = column if len(column) > steps else np.concatenate([column, column[-1:]])
    ValueCheck(spaces.observation_leaves, checks_boxes=False)(inputs)
    if spaces.masked:
        inputs[MASK] = _masks(episode, spaces, steps + 1)
        _require_legal(actions, inputs[MASK], spaces)
    rewards = _rewards(episode, steps, spaces.reward_size)
    inputs[FIRST] = np.arange(steps + 1) == 0
    inputs[LAST_REWARD] = np.insert(rewards[:, 0], 0, 0)
    return _Steps(inputs, actions.astype(np.float32), rewards, _has_terminated(episode), given_actions)


def _require_same_units(leaf: Leaf, episodes: list[np.ndarray], offset: np.ndarray | None = None) -> None:
    """A teacher's noise or overshoot keeps near a Box's bounds. Values in other units do not."""
    low, high = (bound if offset is None else bound - offset for bound in leaf.bounds)
    if all(((low <= values) & (values <= high)).all() for values in episodes):
        return
    half_range = np.where(has_bounds(low, high) & (low < high), high / 2 - low / 2, 1)
    total: Any = 0
    least: Any = np.inf
    for values in episodes:
        excess = np.abs(values - values.clip(low, high)) / half_range
        total = total + excess.sum(0)
        least = np.minimum(least, excess.min(0))
    is_far = (total / sum(map(len, episodes)) > MOST_MEAN_EXCESS) | (least > MOST_LEAST_EXCESS)
    if is_far.any():
        element = tuple(np.argwhere(np.reshape(is_far, leaf.shape))[0].tolist())
        seen = np.concatenate([values[:, *element] for values in episodes]) + (0 if offset is None else offset[element])
        place = f" at index {', '.join(map(str, element))}" if is_far.size > 1 else ""
        raise UsageError(
            f"The demonstrated {leaf.name}{place} runs from {seen.min():.3g} to {seen.max():.3g}, which is far outside "
            f"{brief(leaf.space)}. Convert it to the environment's units, or correct the space's bounds."
        )


def _require_units_of(spaces: Spaces, episodes: Sequence[Any], read: Sequence[_Steps]) -> None:
    for leaf in spaces.action_leaves:
        _require_same_units(leaf, [steps.given_actions[leaf.key] for steps in read])
    # An environment may pass its own bounds, and what was played in this very space is in its units.
    if any(field_of(episode, "observation_space") != spaces.observation for episode in episodes):
        for leaf in spaces.observation_leaves:
            _require_same_units(leaf, [steps.inputs[leaf.key] for steps in read], leaf.offset)


def as_rollout(episodes: Sequence[Any], spaces: Spaces, frame_stack: int = 1) -> Rollout:
    """One row that plays the episodes one after another. It is on the CPU."""
    if not episodes:
        raise UsageError("There are no episodes to learn from.")
    read = []
    for index, episode in enumerate(episodes):
        try:
            read.append(_read(episode, spaces, frame_stack))
        except ZooError as error:
            raise UsageError(f"Episode {index} does not suit this agent. {error}") from None
        except (LookupError, TypeError, ValueError) as error:
            raise UsageError(f"Episode {index} is empty or malformed ({first_line(error)}).") from error
    _require_units_of(spaces, episodes, read)

    def joined(arrays: list[np.ndarray]) -> torch.Tensor:
        return torch.from_numpy(np.concatenate(arrays))[:, None]

    keys = read[0].inputs
    finals = {key: np.stack([steps.inputs[key][-1] for steps in read]) for key in keys}
    ended = joined([np.arange(len(steps.actions))[::-1] == 0 for steps in read])
    terminated = ended.clone()
    terminated[ended] = torch.tensor([steps.terminated for steps in read])
    return Rollout(
        inputs={key: joined([*(steps.inputs[key][:-1] for steps in read), finals[key][-1:]]) for key in keys},
        finals={key: torch.from_numpy(array) for key, array in finals.items()},
        memory={},
        actions=joined([steps.actions for steps in read]),
        notes={},
        rewards=joined([steps.rewards for steps in read]),
        terminated=terminated,
        ended=ended,
        valid=torch.ones_like(ended),
        episodes=[],
        restarted=True,
    )
