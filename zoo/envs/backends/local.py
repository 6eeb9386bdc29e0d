"""A batch whose environments are all in this process."""

from collections.abc import Mapping, Sequence
from typing import Any

from zoo.envs.backends.batch import Arrays, EnvBatch, Step, checked, step_check
from zoo.envs.backends.buffers import StepBuffers
from zoo.envs.backends.shard import Shard
from zoo.envs.task import Task
from zoo.spaces.spaces import Spaces


class LocalBatch(EnvBatch):
    backend = "gymnasium"

    def __init__(
        self, task: Task, spaces: Spaces, size: int, render_mode: str | None = None, uses_global_random: bool = False
    ) -> None:
        self.size = size
        self.buffers = StepBuffers(spaces, size)
        self.buffers.fill_with_valid_inputs()
        self.check = step_check(task, spaces)
        self.shard = Shard(task, spaces, self.buffers, range(size), uses_global_random, render_mode)
        self.shared = task.source.hold() if task.one_copy else None

    def restart(self, seeds: Mapping[int, int]) -> Arrays:
        self.take_turn()
        self.shard.restart(seeds)
        self.check(self.buffers.inputs)
        return self.buffers.copy_inputs()

    def step(self, actions: Any, active: Any = None) -> Step:
        self.buffers.prepare(actions, active)
        return checked(self.buffers.outcome(self.shard.step(auto_reset=active is None)), self.check)

    def call(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        return self.shard.call(name, args, kwargs)

    def first_env(self) -> Any:
        return self.shard.envs[0]

    def close(self) -> None:
        self.shard.close()
