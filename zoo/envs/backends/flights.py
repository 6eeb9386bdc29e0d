"""Flights: each process takes a whole horizon of its own environments' steps, with a copy of the policy.

In lockstep, every step lasts as long as the slowest process takes over it, and all but one are idle while it acts.
"""

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from zoo.envs.backends.batch import TERMINATED, TRUNCATED, Arrays, Flown, Pilot, Step, checked
from zoo.envs.backends.buffers import Infos
from zoo.envs.backends.shard import Shard
from zoo.spaces.checks import ValueCheck


class Log(NamedTuple):
    """The steps of a shard. Each array is [steps, rows, ...]."""

    actions: np.ndarray
    outputs: np.ndarray
    rewards: np.ndarray
    flags: np.ndarray
    inputs: Arrays
    finals: Arrays
    """Only those of rows that ended mean anything."""
    infos: list[Infos]
    acting_seconds: float


class Flight:
    """One shard's part. It stops early once any shard has called the flight off."""

    def __init__(self, shard: Shard, pilot: Pilot) -> None:
        self.shard = shard
        self.pilot = pilot
        self.rows = slice(shard.indices.start * shard.seats, shard.indices.stop * shard.seats)
        self.own = shard.buffers.of_rows(self.rows)
        self._arrays: list[tuple[np.ndarray, ...]] = []
        self._infos: list[Infos] = []
        self._acting_seconds = 0.0

    def advance(self) -> None:
        buffers, own = self.shard.buffers, self.own
        if buffers.is_called_off:
            return
        started = time.perf_counter()
        # For all rows, since the rounding of a product may depend on its size, and so on the number of workers.
        actions, outputs = self.pilot(buffers.inputs, len(self._infos))
        self._acting_seconds += time.perf_counter() - started

        own.begin_step(actions[self.rows])
        try:
            self._infos.append(self.shard.step(auto_reset=True))
        except BaseException:
            buffers.is_called_off[:] = True
            raise
        shared = (own.rewards, own.flags.T, *own.inputs.values(), *own.finals.values())
        self._arrays.append((actions[self.rows], outputs[self.rows], *map(np.copy, shared)))
        if not all(np.isfinite(array).all() for array in own.inputs.values()):
            buffers.is_called_off[:] = True  # The next action would be NaN. `check_log` names the cause.

    def log(self) -> Log | None:
        """None if it was called off before its first step."""
        if not self._arrays:
            return None
        actions, outputs, rewards, flags, *observations = map(np.array, zip(*self._arrays, strict=True))
        keys = list(self.own.inputs)
        inputs = dict(zip(keys, observations[: len(keys)], strict=True))
        finals = dict(zip(keys, observations[len(keys) :], strict=True))
        return Log(actions, outputs, rewards, flags, inputs, finals, self._infos, self._acting_seconds)


def _has_ended(flags: np.ndarray) -> np.ndarray:
    return flags[..., TERMINATED] | flags[..., TRUNCATED]


def check_log(log: Log, check: ValueCheck) -> None:
    """As if it were one step, with very many rows."""
    inputs = {key: array.reshape(-1, *array.shape[2:]) for key, array in log.inputs.items()}
    finals = {key: array[_has_ended(log.flags)] for key, array in log.finals.items()}
    checked(Step(inputs, log.rewards, None, finals, {}), check)


def joined(logs: Sequence[Log]) -> Flown:
    """From the logs of all shards, in the order of their rows."""
    first = logs[0]
    rewards = np.hstack([log.rewards for log in logs])
    flags = np.hstack([log.flags for log in logs])
    inputs = {key: np.hstack([log.inputs[key] for log in logs]) for key in first.inputs}
    finals = {key: np.hstack([log.finals[key] for log in logs]) for key in first.finals}
    ended = _has_ended(flags)
    steps = []
    for index in range(len(rewards)):
        infos = {row: info for log in logs for row, info in log.infos[index].items()}
        step_inputs = {key: array[index] for key, array in inputs.items()}
        step_finals = {key: array[index, ended[index]] for key, array in finals.items()} if infos else None
        steps.append(Step(step_inputs, rewards[index], flags[index].T, step_finals, infos))
    actions = np.hstack([log.actions for log in logs])
    outputs = np.hstack([log.outputs for log in logs])
    return Flown(actions, outputs, steps, first.acting_seconds)
