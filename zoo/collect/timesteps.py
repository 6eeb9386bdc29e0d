"""The collector's steps one by one, and how they are stacked into a rollout."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from zoo.collect.rollout import Episode, Rollout
from zoo.envs.backends.batch import TERMINATED, VALID, Outcomes, Step, has_ended, outcomes_of
from zoo.policy import Tensors


class Timestep(NamedTuple):
    """One step of every row. The last three fields are filled in only where whole episodes are played."""

    inputs: Tensors
    memory: Tensors
    """What the policy was handed with the inputs."""
    actions: Tensor
    notes: Tensors
    step: Step
    next_inputs: Tensors
    starts: Mapping[int, int] = {}
    """The seed of each environment for which this was an episode's first step."""
    episodes: Sequence[Episode] = ()
    """Those that it ended."""
    finished_jobs: Sequence[int] = ()
    """Those whose last agent has now left."""


def on_host(array: Any) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.cpu().numpy()


def on_device(array: Any, device: torch.device) -> Tensor:
    """Rewards arrive as doubles, which a policy does not read and some devices lack."""
    tensor = torch.from_numpy(array) if isinstance(array, np.ndarray) else array
    tensor = tensor.float() if tensor.dtype == torch.float64 else tensor
    return tensor if tensor.device == device else tensor.to(device)


def thinned(timestep: Timestep, index: int, memory_every: int) -> Timestep:
    """A transformer's memory is large, so only the ones that training starts from are kept."""
    is_kept = memory_every and index % memory_every == 0
    return timestep._replace(memory={}) if timestep.memory and not is_kept else timestep


def _stack(steps: list[Tensors]) -> Tensors:
    return {key: torch.stack([step[key] for step in steps]) for key in steps[0]} if steps else {}


def stacked_rollout(timesteps: Sequence[Timestep], outcomes: Outcomes | None = None) -> Rollout:
    """Give the steps' `outcomes` if their batch has gathered them."""
    rollout = rollout_of(
        inputs=_stack([*(timestep.inputs for timestep in timesteps), timesteps[-1].next_inputs]),
        memory=_stack([timestep.memory for timestep in timesteps if timestep.memory]),
        actions=torch.stack([timestep.actions for timestep in timesteps]),
        notes=_stack([timestep.notes for timestep in timesteps]),
        outcomes=outcomes or outcomes_of([timestep.step for timestep in timesteps]),
    )
    rollout.episodes = [episode for timestep in timesteps for episode in timestep.episodes]
    return rollout


def rollout_of(inputs: Tensors, memory: Tensors, actions: Tensor, notes: Tensors, outcomes: Outcomes) -> Rollout:
    """It has no episodes yet."""
    device = actions.device
    flags = on_device(outcomes.flags, device)
    return Rollout(
        inputs=inputs,
        finals={key: on_device(array, device) for key, array in outcomes.finals.items()},
        memory=memory,
        actions=actions,
        notes=notes,
        rewards=on_device(outcomes.rewards, device),
        terminated=flags[:, TERMINATED],
        ended=has_ended(flags),
        valid=flags[:, VALID],
        episodes=[],
        restarted=True,
    )
