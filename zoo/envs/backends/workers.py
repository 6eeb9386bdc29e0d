"""A batch shared between this process and a few workers, each stepping many environments through shared memory."""

import mmap
import os
import pickle
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import pairwise
from typing import Any

from zoo.base.phases import ENVIRONMENT
from zoo.base.processes import ONE_THREAD
from zoo.base.workers import Patience, Worker, close_all
from zoo.envs.backends.batch import Arrays, EnvBatch, Flown, Pilot, Step, checked, step_check
from zoo.envs.backends.buffers import Infos, StepBuffers
from zoo.envs.backends.flights import Flight, check_log, joined
from zoo.envs.backends.shard import Shard
from zoo.envs.backends.shard_server import ShardServer
from zoo.envs.survey import Survey
from zoo.envs.task import Task
from zoo.errors import UsageError, ZooError

PATIENCE = Patience(before_interrupting=1, before_killing=4)
"""A step may end by itself. One that is stuck must not keep a run from leaving within ten seconds of a signal."""
SLOWEST_FLYING_STEP = 5e-3
"""Seconds. With slower steps, the wait for a worker at the end of a flight would look like a stuck environment."""
_VARIABLES = ONE_THREAD | {"PYTHONWARNINGS": "ignore,always:The environment failed to close"}


class WorkerBatch(EnvBatch):
    """Gives exactly the results of a LocalBatch, sooner."""

    backend = "gymnasium"

    def __init__(self, task: Task, recipe: bytes, found: Survey, size: int, count: int) -> None:
        """`recipe` is the pickled task, and `count` includes this process."""
        self.task = task
        self.found = found
        self.spaces = spaces = found.spaces
        self.size = size
        self.uses_global_random = uses_global_random = found.uses_global_random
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
        self._auto_reset = True
        self._flights: list[Flight] = []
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
        own_variables = self.found.shared_variables | self.found.caches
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

    def send(self, actions: Any, active: Any = None) -> None:
        self.buffers.prepare(actions, active)
        self._auto_reset = active is None
        self._ask("step", self._auto_reset)

    def receive(self) -> Step:
        infos: Infos = {}
        for shard in self.shards:
            infos |= shard.step(self._auto_reset)
        for worker in self.workers:
            infos |= worker.answer()
        return checked(self.buffers.outcome(infos), self.check)

    @property
    def can_fly(self) -> bool:
        return self.has_workers and self.found.step_seconds < SLOWEST_FLYING_STEP

    def launch(self, pilot: Pilot, steps: int) -> None:
        self.buffers.active[:] = True
        self.buffers.is_called_off[:] = False
        self._ask("fly", pilot, steps)
        self._flights = [Flight(shard, pilot) for shard in self.shards]

    def advance(self) -> None:
        for flight in self._flights:
            flight.advance()

    def land(self) -> Flown:
        by_start = {flight.shard.indices.start: flight.log() for flight in self._flights}
        by_start |= {indices.start: worker.answer() for worker, indices in self.workers.items()}
        logs = [log for start in sorted(by_start) if (log := by_start[start])]
        for log in logs:
            check_log(log, self.check)
        return joined(logs)

    def call_off(self) -> None:
        self.buffers.is_called_off[:] = True
        for worker in self.workers:
            worker.answer()

    def call(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        try:
            self._ask("call", name, args, kwargs)
        except (TypeError, pickle.PicklingError) as error:
            raise UsageError(f"These arguments cannot reach a worker process ({error}). Set workers=1.") from error
        results = {shard.indices.start: shard.call(name, args, kwargs) for shard in self.shards}
        results |= {indices.start: worker.answer() for worker, indices in self.workers.items()}
        return [result for start in sorted(results) for result in results[start]]

    def close(self) -> None:
        self.buffers.is_called_off[:] = True
        with ExitStack() as stack:
            stack.callback(self._remove_file)
            stack.callback(close_all, self.workers)
            for worker in self.workers:
                worker.stop()  # They close their environments while this process closes its own.
            for shard in self.shards:
                stack.callback(shard.close)
