"""What a visitor may change: the environment's plain arguments, and the action."""

import inspect
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from zoo.envs.names import action_names
from zoo.envs.task import Task
from zoo.errors import UsageError, quoted
from zoo.models.folder import is_number
from zoo.spaces.actions import ActionDecoder
from zoo.spaces.leaves import choice_counts
from zoo.spaces.masks import MASK
from zoo.spaces.spaces import Spaces

_OF_DRAWING = re.compile("render|screen|camera")
REACH = 10
"""A number may be this many times its usual size, or than 10. A size far beyond that could fill the memory."""


def arguments_of(task: Task) -> dict[str, Any]:
    """Its switches and numbers, with their values. Text is left out, since it could name a file or a module."""
    first = task.source.hold().env
    simulator = getattr(first, "unwrapped", first)
    maker = task.source.given if callable(task.source.given) else type(simulator)
    try:
        usual = {name: parameter.default for name, parameter in inspect.signature(maker).parameters.items()}
    except (TypeError, ValueError):  # It is written in C.
        usual = {}
    registered = {} if callable(task.source.given) else getattr(getattr(simulator, "spec", None), "kwargs", {})
    values = {**usual, **registered, **task.source.args}
    plain = {name: value for name, value in values.items() if isinstance(value, bool) or is_number(value)}
    return {name: value for name, value in plain.items() if not _OF_DRAWING.search(name)}


def changed_arguments(given: Mapping[str, Any], usual: Mapping[str, Any]) -> dict[str, Any]:
    changes = {}
    for name, value in given.items():
        if name not in usual:
            raise UsageError(f"The environment offers no argument {quoted(name)}.")
        most = REACH * max(10, abs(usual[name]))
        if isinstance(usual[name], bool):
            if not isinstance(value, bool):
                raise UsageError(f"{name} must be on or off.")
        elif not (is_number(value) and abs(value) <= most):
            raise UsageError(f"{name} must be a number between {-most:g} and {most:g}.")
        if value != usual[name]:
            changes[name] = float(value) if isinstance(usual[name], float) else value
    return changes


def action_controls(spaces: Spaces) -> list[dict[str, Any]]:
    """One for each number of an action row: its `choices`, or None for a number from -1 to 1."""
    names = action_names(spaces)
    if isinstance(spaces.action, Discrete):
        return [{"name": "action", "choices": names}]
    choices: list[list[str] | None] = []
    for part in ActionDecoder(spaces).parts:
        width = part.columns.stop - part.columns.start
        if part.scale is not None:
            choices += [None] * width
        else:
            counts = list(choice_counts(part.space)) or [2] * width
            starts = np.broadcast_to(part.offset, width)
            choices += [list(map(str, range(start, start + n))) for start, n in zip(starts, counts, strict=True)]
    return [{"name": name, "choices": own} for name, own in zip(names, choices, strict=True)]


def legal_choices(inputs: Mapping[str, Any], spaces: Spaces) -> list[bool] | None:
    return inputs[MASK][0].tolist() if MASK in inputs and isinstance(spaces.action, Discrete) else None


def checked_action(row: Any, controls: list[dict[str, Any]], legal: list[bool] | None) -> list[float]:
    if not (isinstance(row, list) and len(row) == len(controls) and all(map(is_number, row))):
        raise UsageError(f"An action must be a list of {len(controls)} numbers.")
    for value, control in zip(row, controls, strict=True):
        if not (value in range(len(control["choices"])) if control["choices"] else abs(value) <= 1):
            raise UsageError(f"{value:g} is out of range for {control['name']}.")
    if legal and not legal[int(row[0])]:
        raise UsageError("That move is not legal now.")
    return row
