"""Gymnasium and PettingZoo environments stepped one after another, writing into arrays that may be shared."""

import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from zoo.envs.backends.batch import FRESH, TERMINATED, TRUNCATED, VALID, Arrays, EnvBatch, Step
from zoo.envs.task import Task
from zoo.envs.wrappers.multiagent import ParallelGame
from zoo.errors import ZooError, first_line
from zoo.spaces.actions import ActionDecoder
from zoo.spaces.masks import MASK, flat_mask, mask_of, without_mask
from zoo.spaces.spaces import Spaces

Infos = dict[int, dict[str, float]]


def numbers_in(info: Mapping[str, Any]) -> dict[str, float]:
    scalars = {str(key): float(value) for key, value in info.items() if isinstance(value, numbers.Real | np.bool_)}
    return {key: value for key, value in scalars.items() if math.isfinite(value)}


@contextmanager
def blaming_environment() -> Iterator[None]:
    try:
        yield
    except ZooError:
        raise
    except Exception as error:
        raise ZooError(f"The environment failed with {first_line(error)}") from error


class StepBuffers:
    """Every array that stepping reads or writes, laid out in one block of memory."""

    def __init__(self, spaces: Spaces, size: int, memory: Any = None) -> None:
        self._memory = bytearray(self.bytes_needed(spaces, size)) if memory is None else memory
        arrays, offset = {}, 0
        for name, (shape, dtype, length) in self._plan(spaces, size).items():
            arrays[name] = np.ndarray(shape, dtype, self._memory, offset)
            offset += length
        self.inputs = {key: arrays[key] for key in spaces.layout()}
        self.finals = {key: arrays[f"final/{key}"] for key in spaces.layout()}
        self.actions, self.rewards, self.flags, self.active = (
            arrays[name] for name in ("actions", "rewards", "flags", "active")
        )

    @staticmethod
    def _plan(spaces: Spaces, size: int) -> dict[str, tuple[tuple[int, ...], type, int]]:
        rows = size * spaces.seats
        plan: dict[str, tuple[tuple[int, ...], type]] = {
            "actions": ((rows, ActionDecoder(spaces).width), np.float32),
            "rewards": ((rows, spaces.reward_size), np.float64),
            "flags": ((4, rows), np.bool_),
            "active": ((size,), np.bool_),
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

    def prepare(self, actions: Any, active: Any) -> None:
        self.actions[:] = actions.cpu().numpy()
        self.active[:] = True if active is None else active
        self.rewards[:] = 0
        self.flags[:] = False

    def copy_inputs(self) -> Arrays:
        return {key: array.copy() for key, array in self.inputs.items()}

    def outcome(self, infos: Infos) -> Step:
        ended = self.flags[TERMINATED] | self.flags[TRUNCATED]
        finals = {key: array[ended] for key, array in self.finals.items()} if infos else None
        return Step(self.copy_inputs(), self.rewards.copy(), self.flags.copy(), finals, infos)


class _Solo:
    """One Gymnasium environment and its row of the buffers."""

    def __init__(self, env: Any, spaces: Spaces, buffers: StepBuffers, row: int) -> None:
        self.env, self.spaces, self.buffers, self.row = env, spaces, buffers, row

    def _show(self, arrays: Arrays, observation: Any, info: Mapping[str, Any]) -> None:
        for leaf in self.spaces.observation_leaves:
            arrays[leaf.key][self.row] = leaf.pick(observation) if leaf.path else observation
        if self.spaces.masked:
            mask = mask_of(self.env, info)
            arrays[MASK][self.row] = True if mask is None else flat_mask(mask)

    def reset(self, seed: int | None) -> None:
        self._show(self.buffers.inputs, *self.env.reset(seed=seed))

    def step(self, actions: Sequence[Any], infos: Infos) -> bool:
        buffers, row = self.buffers, self.row
        observation, buffers.rewards[row], terminated, truncated, info = self.env.step(actions[0])
        buffers.flags[VALID, row] = True
        if not (terminated or truncated):
            self._show(buffers.inputs, observation, info)
            return False
        self._show(buffers.finals, observation, info)
        buffers.flags[TERMINATED if terminated else TRUNCATED, row] = True
        infos[row] = numbers_in(info)
        return True

    def attribute(self, name: str) -> Any:
        return self.env.get_wrapper_attr(name)


class _Several:
    """One table of agents and their rows. An agent that has left is not VALID until the last one leaves."""

    def __init__(self, env: ParallelGame, spaces: Spaces, buffers: StepBuffers, row: int) -> None:
        self.env, self.spaces, self.buffers = env, spaces, buffers
        self.rows = {name: row + seat for seat, name in enumerate(env.names)}
        self.length = 0

    def _show(self, arrays: Arrays, observations: Mapping[Any, Any], infos: Mapping[Any, Any]) -> None:
        state = self.env.env.state() if self.spaces.state is not None else None
        for name, seen in observations.items():
            observation, mask = without_mask(seen, infos.get(name, {}))
            for leaves, value in ((self.spaces.observation_leaves, observation), (self.spaces.state_leaves, state)):
                for leaf in leaves:
                    arrays[leaf.key][self.rows[name]] = leaf.pick(value)
            if self.spaces.masked:
                arrays[MASK][self.rows[name]] = True if mask is None else flat_mask(mask)

    def reset(self, seed: int | None) -> None:
        self.length = 0
        self._show(self.buffers.inputs, *self.env.env.reset(seed=seed))

    def step(self, actions: Sequence[Any], infos: Infos) -> bool:
        buffers, game = self.buffers, self.env.env
        moves = {name: action for name, action in zip(self.rows, actions, strict=True) if name in game.agents}
        observations, rewards, terminated, truncated, agent_infos = game.step(moves)
        self.length += 1
        out_of_time = self.length >= self.env.episode_limit
        self._show(buffers.inputs, observations, agent_infos)
        for name in moves:
            row = self.rows[name]
            buffers.rewards[row], buffers.flags[VALID, row] = rewards[name], True
            if terminated[name] or truncated[name] or out_of_time:
                buffers.flags[TERMINATED if terminated[name] else TRUNCATED, row] = True
                infos[row] = numbers_in(agent_infos.get(name, {}))
                for key, array in buffers.inputs.items():
                    buffers.finals[key][row] = array[row]
        return out_of_time or not game.agents

    def attribute(self, name: str) -> Any:
        return getattr(self.env.env.unwrapped, name)


class Shard:
    """Some of a batch's environments, all in this process."""

    def __init__(
        self, task: Task, spaces: Spaces, buffers: StepBuffers, indices: range, render_mode: str | None = None
    ) -> None:
        self.buffers, self.seats, self.indices = buffers, spaces.seats, indices
        self.decoder = ActionDecoder(spaces)
        with blaming_environment():
            self.envs = [task.make(render_mode) for _ in indices]
        self.drivers = [
            (_Several if isinstance(env, ParallelGame) else _Solo)(env, spaces, buffers, index * spaces.seats)
            for index, env in zip(indices, self.envs, strict=True)
        ]

    def restart(self, seeds: Mapping[int, int]) -> None:
        with blaming_environment():
            for index, seed in seeds.items():
                if index in self.indices:
                    self.drivers[index - self.indices.start].reset(seed)

    def step(self, auto_reset: bool) -> Infos:
        buffers, seats, start, stop = self.buffers, self.seats, self.indices.start, self.indices.stop
        actions = self.decoder.each(buffers.actions[start * seats : stop * seats])
        infos: Infos = {}
        with blaming_environment():
            for place in buffers.active[start:stop].nonzero()[0].tolist():
                driver = self.drivers[place]
                if driver.step(actions[place * seats : (place + 1) * seats], infos):
                    buffers.flags[FRESH, (start + place) * seats : (start + place + 1) * seats] = True
                    if auto_reset:
                        driver.reset(None)
        return infos

    def call(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        with blaming_environment():
            found = [driver.attribute(name) for driver in self.drivers]
            return [member(*args, **kwargs) if callable(member) else member for member in found]

    def close(self) -> None:
        for env in self.envs:
            env.close()


class LocalBatch(EnvBatch):
    backend = "gymnasium"

    def __init__(self, task: Task, spaces: Spaces, size: int, render_mode: str | None = None) -> None:
        self.size = size
        self.buffers = StepBuffers(spaces, size)
        self.shard = Shard(task, spaces, self.buffers, range(size), render_mode)
        self.auto_reset = True

    def restart(self, seeds: Mapping[int, int]) -> Arrays:
        self.shard.restart(seeds)
        return self.buffers.copy_inputs()

    def send(self, actions: Any, active: Any = None) -> None:
        self.buffers.prepare(actions, active)
        self.auto_reset = active is None

    def receive(self) -> Step:
        return self.buffers.outcome(self.shard.step(self.auto_reset))

    def call(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        return self.shard.call(name, args, kwargs)

    def close(self) -> None:
        self.shard.close()
