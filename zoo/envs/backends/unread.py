"""Steps whose results stay on the device until the rollout is over, so that collecting never waits for it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from zoo.envs.backends.batch import Arrays, Outcomes, has_ended
from zoo.envs.backends.buffers import numbers_in


class UnreadStep(NamedTuple):
    """A `Step` in which no shape depends on which episodes have ended."""

    inputs: Arrays
    rewards: Tensor
    flags: Tensor
    reached: Arrays
    """For every row, the observation that its step led to before any reset."""
    info: Mapping[str, Any]
    """Those entries that have a value for each row."""


def _infos_on_host(steps: Sequence[UnreadStep]) -> list[dict[str, Any]]:
    infos = [dict(step.info) for step in steps]
    for key in {key for info in infos for key in info}:
        holders = [info for info in infos if isinstance(info.get(key), Tensor)]
        if holders:
            for info, values in zip(holders, torch.stack([info[key] for info in holders]).cpu(), strict=True):
                info[key] = values
    return infos


def read_together(steps: Sequence[UnreadStep]) -> Outcomes:
    """The number of waits for the device does not depend on the number of steps."""
    flags = torch.stack([step.flags for step in steps]).cpu()
    rewards = torch.stack([step.rewards for step in steps]).cpu()
    finals = []
    infos = []
    for step, columns, ended in zip(steps, _infos_on_host(steps), has_ended(flags), strict=True):
        if rows := ended.nonzero()[:, 0].tolist():
            finals.append({key: values[ended] for key, values in step.reached.items()})
            lists = {key: values[rows].tolist() for key, values in columns.items()}
            infos += [numbers_in({key: values[place] for key, values in lists.items()}) for place in range(len(rows))]
    keys = finals[0] if finals else ()
    return Outcomes(rewards, flags, {key: torch.cat([final[key] for final in finals]) for key in keys}, infos)
