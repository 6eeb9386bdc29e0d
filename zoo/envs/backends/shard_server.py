"""A `WorkerBatch`'s shard in a worker process. Nothing here imports torch."""

import mmap
import os
import pickle
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from zoo.base import processes
from zoo.base.silence import reporting_silence
from zoo.envs.backends.batch import Chunk, PolicySnapshot
from zoo.envs.backends.buffers import StepBuffers
from zoo.envs.backends.chunks import roll_out
from zoo.envs.backends.shard import Shard, close_copy
from zoo.envs.task import Task
from zoo.spaces.spaces import Spaces


class ShardServer(Shard):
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
        read_spaces = Spaces.from_json(spaces)
        with open(path, "r+b") as file:
            buffers = StepBuffers(read_spaces, size, mmap.mmap(file.fileno(), 0))
        super().__init__(self.task, read_spaces, buffers, indices, uses_global_random)

    def digest(self, ignoring: frozenset[str]) -> str:
        return self.task.contents().digest(ignoring)

    def roll_out(self, snapshot: PolicySnapshot, horizon: int) -> Chunk | None:
        return roll_out(self, snapshot, horizon)

    @property
    def closers(self) -> list[Callable[[], None]]:
        return [*(partial(close_copy, env) for env in self.envs), _leave]


def _leave() -> None:
    """The trainer is waiting, and tearing the interpreter down takes a tenth of a second."""
    with suppress(OSError):
        sys.stdout.flush()
    processes.leave_now(0)
