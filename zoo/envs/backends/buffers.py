"""The arrays that stepping reads and writes, which worker processes can share."""

import copy
import math
import numbers
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from zoo.envs.backends.batch import Arrays, Step, has_ended
from zoo.spaces.actions import ActionDecoder
from zoo.spaces.arrays import as_array, copied, holds_numbers
from zoo.spaces.checks import resting_value
from zoo.spaces.spaces import Spaces

Infos = dict[int, dict[str, float]]


def _is_number(value: Any) -> bool:
    """An array or a tensor with no axes counts too."""
    return isinstance(value, numbers.Real) or (getattr(value, "shape", None) == () and holds_numbers(as_array(value)))


def numbers_in(info: Mapping[str, Any] | None) -> dict[str, float]:
    scalars = {} if info is None else {str(key): float(value) for key, value in info.items() if _is_number(value)}
    return {key: value for key, value in scalars.items() if math.isfinite(value)}


class StepBuffers:
    """Every array that stepping reads or writes, laid out in one block of memory."""

    def __init__(self, spaces: Spaces, size: int, memory: Any = None) -> None:
        self._memory = bytearray(self.bytes_needed(spaces, size)) if memory is None else memory
        arrays = {}
        offset = 0
        for name, (shape, dtype, length) in self._plan(spaces, size).items():
            arrays[name] = np.ndarray(shape, dtype, self._memory, offset)
            offset += length
        self.inputs = {key: arrays[key] for key in spaces.layout()}
        self.finals = {key: arrays[f"final/{key}"] for key in spaces.layout()}
        self.actions = arrays["actions"]
        self.rewards = arrays["rewards"]
        self.flags = arrays["flags"]
        self.active = arrays["active"]
        self.is_cancelled = arrays["is_cancelled"]
        """Any process sets it to end a rollout in workers early."""
        self.leaves = spaces.observation_leaves + spaces.state_leaves
        self.raw: dict[int, tuple[Any, dict[str, Any]]] | None = None
        """Unless it is None: by row, copies of the latest observation and info, as the environment gave them."""

    def fill_with_valid_inputs(self) -> None:
        """The policy also runs on the rows of environments that have not started, and 0 may not be in the space."""
        for leaf in self.leaves:
            self.inputs[leaf.key][:] = resting_value(leaf)

    @staticmethod
    def _plan(spaces: Spaces, size: int) -> dict[str, tuple[tuple[int, ...], type, int]]:
        rows = size * spaces.seats
        plan: dict[str, tuple[tuple[int, ...], type]] = {
            "actions": ((rows, ActionDecoder(spaces).width), np.float32),
            "rewards": ((rows, spaces.reward_size), np.float64),
            "flags": ((4, rows), np.bool_),
            "active": ((size,), np.bool_),
            "is_cancelled": ((1,), np.bool_),
        }
        for key, (shape, dtype) in spaces.layout().items():
            plan[key] = plan[f"final/{key}"] = ((rows, *shape), dtype)
        return {
            name: (shape, dtype, -(-math.prod(shape) * np.dtype(dtype).itemsize // 64) * 64)
            for name, (shape, dtype) in plan.items()
        }

    @classmethod
    def bytes_needed(cls, spaces: Spaces, size: int) -> int:
        return sum(length for _, _, length in cls._plan(spaces, size).values())

    def of_rows(self, rows: slice) -> Self:
        """A view of the arrays that have a row for each agent."""
        part = copy.copy(self)
        part.inputs = {key: array[rows] for key, array in self.inputs.items()}
        part.finals = {key: array[rows] for key, array in self.finals.items()}
        part.actions = self.actions[rows]
        part.rewards = self.rewards[rows]
        part.flags = self.flags[:, rows]
        return part

    def prepare(self, actions: Any, active: Any) -> None:
        self.active[:] = True if active is None else active
        self.begin_step(actions.cpu().numpy())

    def begin_step(self, actions: np.ndarray) -> None:
        self.actions[:] = actions
        self.rewards[:] = 0
        self.flags[:] = False

    def keep_raw(self, row: int, observation: Any, info: Mapping[str, Any], mask: Any) -> None:
        assert self.raw is not None
        masks = {} if mask is None else {"action_mask": mask}
        self.raw[row] = copied(observation), copied({**info, **masks})

    def copy_inputs(self) -> Arrays:
        return {key: array.copy() for key, array in self.inputs.items()}

    def outcome(self, infos: Infos) -> Step:
        finals = {key: array[has_ended(self.flags)] for key, array in self.finals.items()} if infos else {}
        in_order = [infos[row] for row in sorted(infos)]
        return Step(self.copy_inputs(), self.rewards.copy(), self.flags.copy(), finals, in_order)
