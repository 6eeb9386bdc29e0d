"""A batch shared between this process and a few workers, each stepping many environments through shared memory."""

import mmap
import os
import pickle
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import pairwise
from typing import Any

from zoo.base.phases import ENVIRONMENT
from zoo.base.processes import ONE_THREAD
from zoo.base.workers import Patience, Worker, close_all
from zoo.envs.backends.batch import Arrays, Chunk, EnvBatch, PolicySnapshot, Step, checked, step_check
from zoo.envs.backends.buffers import Infos, StepBuffers
from zoo.envs.backends.chunks import joined, roll_out
from zoo.envs.backends.shard import Shard
from zoo.envs.backends.shard_server import ShardServer
from zoo.envs.spec import EnvironmentSpec
from zoo.envs.task import Task
from zoo.errors import UsageError, ZooError

PATIENCE = Patience(before_interrupting=1, before_killing=4)
"""A step may end by itself. One that is stuck must not keep a run from leaving within ten seconds of a signal."""
SLOWEST_UNWATCHED_STEP = 5e-3
"""Seconds. With slower steps, the wait for a worker at the end of a rollout would look like a stuck environment."""
_VARIABLES = ONE_THREAD | {"PYTHONWARNINGS": "ignore,always:The environment failed to close"}


class WorkerBatch(EnvBatch):
    """Gives exactly the results of a LocalBatch, sooner."""

    backend = "gymnasium"

    def __init__(self, task: Task, recipe: bytes, env_spec: EnvironmentSpec, size: int, count: int) -> None:
        """`recipe` is the pickled task, and `count` includes this process."""
        self.task = task
        self.env_spec = env_spec
        self.spaces = spaces = env_spec.spaces
        self.size = size
        self.uses_global_random = uses_global_random = env_spec.uses_global_random
        self.check = step_check(task, spaces)
        handle, self._path = tempfile.mkstemp(prefix="zoo-steps-")
        with open(handle, "r+b") as file:
            file.truncate(StepBuffers.bytes_needed(spaces, size))
            self.buffers = StepBuffers(spaces, size, mmap.mmap(file.fileno(), 0))
        self.buffers.fill_with_valid_inputs()
        own, *others = (range(*ends) for ends in pairwise(size * part // count for part in range(count + 1)))
        server = partial(ShardServer, recipe, spaces.to_json(), size, self._path, uses_global_random)
        self.workers: dict[Worker, range] = {}
        """With the environments that each one steps."""
        self.shards: list[Shard] = []
        self._started = False
        self._has_lost_episodes = False
        try:
            for indices in others:
                worker = Worker(
                    "An environment worker", partial(server, indices), _VARIABLES, PATIENCE, phase=ENVIRONMENT
                )
                self.workers[worker] = indices
            self.shards.append(Shard(task, spaces, self.buffers, own, uses_global_random))
        except BaseException:
            self.close()
            raise

    def await_start(self) -> None:
        if self._started:
            return
        self._started = True
        for worker in list(self.workers):
            if not self._has_same_task(worker):
                self._take_over(worker)
        self._remove_file()

    def _has_same_task(self, worker: Worker) -> bool:
        """One that found the task by its name lacks whatever the user's program has registered, set or patched."""
        own_variables = self.env_spec.own_variables
        try:
            worker.answer()
            if not self.task.is_text:
                return True
            worker.ask("digest", own_variables)
            return worker.answer() == self.task.contents().digest(own_variables)
        except ZooError:
            return False

    def _remove_file(self) -> None:
        with suppress(OSError):  # Windows cannot remove a mapped file, so `close` tries again.
            os.unlink(self._path)

    def _take_over(self, worker: Worker) -> None:
        indices = self.workers.pop(worker)
        worker.close()
        self.shards.append(Shard(self.task, self.spaces, self.buffers, indices, self.uses_global_random))

    @property
    def has_workers(self) -> bool:
        return bool(self.workers)

    def leave_workers(self) -> None:
        self._has_lost_episodes |= self.has_workers
        for worker in list(self.workers):
            self._take_over(worker)

    @property
    def was_interrupted(self) -> bool:
        return self._has_lost_episodes

    def _ask(self, method: str, *arguments: Any) -> None:
        self.await_start()
        for worker in self.workers:
            worker.ask(method, *arguments)

    def restart(self, seeds: Mapping[int, int]) -> Arrays:
        self._has_lost_episodes = False
        self._ask("restart", dict(seeds))
        for shard in self.shards:
            shard.restart(seeds)
        for worker in self.workers:
            worker.answer()
        self.check(self.buffers.inputs)
        return self.buffers.copy_inputs()

    def step(self, actions: Any, active: Any = None) -> Step:
        self.buffers.prepare(actions, active)
        self._ask("step", active is None)
        infos: Infos = {}
        for shard in self.shards:
            infos |= shard.step(auto_reset=active is None)
        for worker in self.workers:
            infos |= worker.answer()
        return checked(self.buffers.outcome(infos), self.check)

    @property
    def acts_in_workers(self) -> bool:
        return self.has_workers and self.env_spec.step_seconds < SLOWEST_UNWATCHED_STEP

    def roll_out(self, snapshot: PolicySnapshot, horizon: int, check: Callable[[], None]) -> Chunk:
        def check_for_all() -> None:
            try:
                check()
            except BaseException:
                self.buffers.is_cancelled[:] = True
                for worker in self.workers:
                    worker.answer()  # It only finishes the step that it is in.
                raise

        self.buffers.active[:] = True
        self.buffers.is_cancelled[:] = False
        self._ask("roll_out", snapshot, horizon)
        chunk = joined(self._in_order([roll_out(shard, snapshot, horizon, check_for_all) for shard in self.shards]))
        # A worker refuses what is not finite. The warning of values beyond their bounds comes from this process.
        self.check({key: array.reshape(-1, *array.shape[2:]) for key, array in chunk.inputs.items()})
        self.check(chunk.outcomes.finals)
        return chunk

    def _in_order(self, own_answers: list[Any]) -> list[Any]:
        """Those of this process's shards and those of the workers, in the order of their rows."""
        answers = {shard.indices.start: answer for shard, answer in zip(self.shards, own_answers, strict=True)}
        answers |= {indices.start: worker.answer() for worker, indices in self.workers.items()}
        return [answers[start] for start in sorted(answers)]

    def call(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        try:
            self._ask("call", name, args, kwargs)
        except (TypeError, pickle.PicklingError) as error:
            raise UsageError(f"These arguments cannot reach a worker process ({error}). Set workers=1.") from error
        answers = self._in_order([shard.call(name, args, kwargs) for shard in self.shards])
        return [result for answer in answers for result in answer]

    def close(self) -> None:
        self.buffers.is_cancelled[:] = True
        with ExitStack() as stack:
            stack.callback(self._remove_file)
            stack.callback(close_all, self.workers)
            for worker in self.workers:
                worker.stop()  # They close their environments while this process closes its own.
            for shard in self.shards:
                stack.callback(shard.close)
