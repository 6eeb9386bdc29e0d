"""What a policy thinks, in the environment's own units."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete, MultiBinary
from torch import Tensor

from zoo.collect.rollout import Rollout
from zoo.errors import UsageError
from zoo.policy import Policy, Readout
from zoo.spaces.actions import ActionDecoder
from zoo.spaces.arrays import as_array, as_rows
from zoo.spaces.leaves import assemble
from zoo.spaces.spaces import Spaces

STEPS_AT_ONCE = 256


@dataclass(frozen=True, eq=False)
class Inspection:
    """What `inspect` returns. A batch adds its axes in front, and what an agent does not have is None.

    For a Dict or Tuple of actions, the first three are nested as the action is, with None for the other kind of part.
    """

    probabilities: Any
    """Of each discrete action, when it samples. MultiDiscrete has a tuple of them; MultiBinary, each bit's of 1."""
    mean: Any
    """The greedy value of a Box action, in its own units."""
    std: Any
    """The standard deviation of sampled Box actions, before any clipping to the bounds."""
    value: Any
    """The expected discounted return."""
    q_values: Any
    """The same after each discrete action, and −inf for an illegal one."""


def _nothing(shape: Any, dtype: Any) -> None:
    """There is nothing to say of an empty part."""


def _probabilities(space: Any, choices: Iterator[np.ndarray]) -> Any:
    if isinstance(space, Box):
        return None
    elements = [np.exp(next(choices)) for _ in range(math.prod(space.shape))]
    if isinstance(space, MultiBinary):
        chances = np.stack([element[..., 1] for element in elements], -1)
        return chances.reshape(*chances.shape[:-1], *space.shape)
    return elements[0] if isinstance(space, Discrete) else tuple(elements)


def _boxes(spaces: Spaces, columns: np.ndarray, is_spread: bool) -> Any:
    """From the Box elements of action rows to their own units and shapes."""
    parts: list[Any] = []
    for part in ActionDecoder(spaces).parts:
        if part.scale is None:
            parts.append(None)
            continue
        own, columns = np.split(columns, [len(part.scale)], -1)
        values = own * part.scale if is_spread else np.clip(own * part.scale + part.offset, part.low, part.high)
        values = values.astype(np.float64 if part.needs_doubles else np.float32)
        parts.append(values.reshape(*own.shape[:-1], *part.space.shape))
    return assemble(spaces.action, iter(parts), zeros=_nothing)


def inspection(readout: Readout, spaces: Spaces, unit: float, shape: Sequence[int]) -> Inspection:
    """`shape` takes the place of the readout's [rows, steps]. It is empty for one observation."""

    def array(tensor: Tensor) -> np.ndarray:
        return tensor.float().cpu().numpy().reshape(*shape, tensor.shape[-1])

    probabilities = None
    if readout.choices:
        choices = map(array, readout.choices)
        parts = [_probabilities(leaf.space, choices) for leaf in spaces.action_leaves]
        probabilities = assemble(spaces.action, iter(parts), zeros=_nothing)
    value: Any = None if readout.value is None else array(readout.value) * unit
    if value is not None and value.shape[-1] == 1:
        value = value[..., 0] if shape else float(value[0])
    return Inspection(
        probabilities=probabilities,
        mean=None if readout.mean is None else _boxes(spaces, array(readout.mean), is_spread=False),
        std=None if readout.std is None else _boxes(spaces, array(readout.std), is_spread=True),
        value=value,
        q_values=None if readout.q_values is None else array(readout.q_values) * unit,
    )


def row_of(readout: Readout, row: int) -> Readout:
    def one(tensor: Tensor | None) -> Tensor | None:
        return None if tensor is None else tensor[row]

    choices = [choice[row] for choice in readout.choices]
    return Readout(choices, one(readout.mean), one(readout.std), one(readout.value), one(readout.q_values), {})


@torch.inference_mode()
def read_along(policy: Policy, rollout: Rollout) -> Readout:
    """The readout of every step of a rollout's first row, from a blank memory."""
    memory = policy.initial_memory(1)
    pieces = []
    for start in range(0, len(rollout.actions), STEPS_AT_ONCE):
        span = slice(start, start + STEPS_AT_ONCE)
        inputs = {key: values[:-1][None, span, 0].to(policy.device) for key, values in rollout.inputs.items()}
        pieces.append(policy.inspect(inputs, memory, rollout.actions[None, span, 0].to(policy.device)))
        memory = pieces[-1].memory

    def joined(name: str) -> Tensor | None:
        tensors = [getattr(piece, name) for piece in pieces]
        return None if tensors[0] is None else torch.cat(tensors, 1)

    choices = [torch.cat(element, 1) for element in zip(*(piece.choices for piece in pieces), strict=True)]
    return Readout(choices, joined("mean"), joined("std"), joined("value"), joined("q_values"), memory)


def as_batch(given: Any, spaces: Spaces) -> tuple[list[Any], tuple[int, ...]]:
    """One observation or a batch with any leading axes, as a flat list and the shape of those axes."""
    leaf = spaces.observation_leaves[0]
    if isinstance(given, list) and not given:
        raise UsageError("There is no observation to inspect.")
    if isinstance(given, list) and leaf.path and isinstance(given[0], dict | tuple):
        return given, (len(given),)
    if leaf.list_space is not None:
        return [given], ()
    shape = as_array(leaf.pick(given)).shape  # If it is ragged, reading it as one observation will say what is wrong.
    own_shape = () if leaf.is_sentence else leaf.shape
    if own_shape == (1,) and shape[-1:] != (1,):  # A lone number will do for an array of one.
        own_shape = ()
    batch_shape = shape[: max(0, len(shape) - len(own_shape))]
    if not batch_shape or shape[len(batch_shape) :] != own_shape:
        return [given], ()
    if not math.prod(batch_shape):
        raise UsageError("There is no observation to inspect.")
    columns = [flat_rows(part.pick(given), batch_shape) for part in spaces.observation_leaves]
    return [assemble(spaces.observation, iter(parts)) for parts in zip(*columns, strict=True)], batch_shape


def flat_rows(values: Any, batch_shape: tuple[int, ...]) -> np.ndarray:
    array = as_array(values)
    if array.shape[: len(batch_shape)] != batch_shape:
        raise UsageError(f"A part of the batch has the shape {array.shape}, which does not start with {batch_shape}.")
    return array.reshape(math.prod(batch_shape), *array.shape[len(batch_shape) :])


def _is_one_entry(value: Any) -> bool:
    return np.isscalar(value) or getattr(value, "shape", None) == ()


def batch_masks(given: Any, batch_shape: tuple[int, ...]) -> Any:
    """A mask for each observation. One flat mask serves them all."""
    if given is None:
        return None
    given = as_rows(given)
    if not batch_shape or (not isinstance(given, dict) and _is_one_entry(given[0])):
        return [given] * math.prod(batch_shape)
    return given if len(batch_shape) == 1 else flat_rows(given, batch_shape)
