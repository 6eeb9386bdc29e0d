"""A `WorkerBatch`'s shard in a worker process. Nothing here imports torch."""

import mmap
import os
import pickle
import signal
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from zoo.base import processes
from zoo.base.silence import reporting_silence
from zoo.envs.backends.batch import Pilot
from zoo.envs.backends.buffers import Infos, StepBuffers
from zoo.envs.backends.flights import Flight, Log
from zoo.envs.backends.shard import Shard, close_copy
from zoo.envs.task import Task
from zoo.spaces.spaces import Spaces


class ShardServer:
    def __init__(
        self, recipe: bytes, spaces: dict[str, Any], size: int, path: str, uses_global_random: bool, indices: range
    ) -> None:
        """`path` is the file that holds the batch's buffers."""
        os.dup2(2, 1)  # The command's stdout is for its result.
        # A scheduler signals every process, and the trainer decides. A simulator would inherit SIG_IGN, but not this.
        for number in {*processes.STOP_SIGNALS} - {signal.SIGTERM}:
            signal.signal(number, lambda *_: None)
        self._for_life = ExitStack()
        self._for_life.enter_context(reporting_silence())

        self.task = Task.from_recipe(pickle.loads(recipe))
        self.spaces = Spaces.from_json(spaces)
        with open(path, "r+b") as file:
            buffers = StepBuffers(self.spaces, size, mmap.mmap(file.fileno(), 0))
        self.shard = Shard(self.task, self.spaces, buffers, indices, uses_global_random)

    def digest(self, ignoring: frozenset[str]) -> str:
        return self.task.contents().digest(ignoring)

    def restart(self, seeds: Mapping[int, int]) -> None:
        self.shard.restart(seeds)

    def step(self, auto_reset: bool) -> Infos:
        return self.shard.step(auto_reset)

    def fly(self, pilot: Pilot, steps: int) -> Log | None:
        flight = Flight(self.shard, pilot)
        for _ in range(steps):
            flight.advance()
        return flight.log()

    def call(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        return self.shard.call(name, args, kwargs)

    @property
    def closers(self) -> list[Callable[[], None]]:
        return [*(partial(close_copy, env) for env in self.shard.envs), _leave]


def _leave() -> None:
    """The trainer is waiting, and tearing the interpreter down takes a tenth of a second."""
    with suppress(OSError):
        sys.stdout.flush()
    processes.leave_now(0)
