"""Steps whose results stay on the device until the rollout is over, so that collecting never waits for it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from zoo.envs.backends.batch import TERMINATED, TRUNCATED, Arrays, Step, checked
from zoo.envs.backends.buffers import numbers_in
from zoo.spaces.checks import ValueCheck


class UnreadStep(NamedTuple):
    """A `Step` in which no shape depends on which episodes have ended."""

    inputs: Arrays
    rewards: Tensor
    flags: Tensor
    reached: Arrays
    """For every row, the observation that its step led to before any reset."""
    info: Mapping[str, Any]
    """Those entries that have a value for each row."""


def _stacked(arrays: Sequence[Arrays]) -> Arrays:
    return {key: torch.stack([step[key] for step in arrays]) for key in arrays[0]}


def _infos_on_host(steps: Sequence[UnreadStep]) -> list[dict[str, Any]]:
    infos = [dict(step.info) for step in steps]
    for key in {key for info in infos for key in info}:
        holders = [info for info in infos if isinstance(info.get(key), Tensor)]
        if holders:
            for info, values in zip(holders, torch.stack([info[key] for info in holders]).cpu(), strict=True):
                info[key] = values
    return infos


def read_together(steps: Sequence[UnreadStep], check: ValueCheck) -> list[Step]:
    """The number of waits for the device does not depend on the number of steps."""
    flags = torch.stack([step.flags for step in steps]).cpu()
    rewards = torch.stack([step.rewards for step in steps]).cpu()
    ended = flags[:, TERMINATED] | flags[:, TRUNCATED]
    finals = {key: values[ended] for key, values in _stacked([step.reached for step in steps]).items()}
    inputs = {key: values.flatten(0, 1) for key, values in _stacked([step.inputs for step in steps]).items()}
    checked(Step(inputs, rewards, flags, finals, {}), check)

    read = []
    first_final = 0
    for index, (step, info) in enumerate(zip(steps, _infos_on_host(steps), strict=True)):
        rows = ended[index].nonzero()[:, 0].tolist()
        own_finals = {key: values[first_final : first_final + len(rows)] for key, values in finals.items()}
        first_final += len(rows)
        infos = final_infos(info, rows)
        read.append(Step(step.inputs, rewards[index], flags[index], own_finals if rows else None, infos))
    return read


def final_infos(columns: Mapping[str, Any], rows: list[int]) -> dict[int, dict[str, float]]:
    lists = {key: values[rows].tolist() for key, values in columns.items()}
    return {row: numbers_in({key: values[place] for key, values in lists.items()}) for place, row in enumerate(rows)}
