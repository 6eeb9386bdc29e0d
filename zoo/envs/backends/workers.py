"""A batch shared between this process and a few workers, each stepping many environments through shared memory."""

import json
import mmap
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from itertools import pairwise
from typing import Any

import cloudpickle

from zoo.base import processes
from zoo.envs.backends.batch import Arrays, EnvBatch, Flown, Leg, Pilot, Step, checked, step_check
from zoo.envs.backends.buffers import Infos, StepBuffers
from zoo.envs.backends.episode_flights import EpisodeFlight
from zoo.envs.backends.flights import Flight, check_log, joined
from zoo.envs.backends.shard import Shard
from zoo.envs.backends.workers_main import CLOSING_SECONDS, as_text, from_text, next_line, registration_of
from zoo.envs.parcels import Parcel
from zoo.envs.task import Task
from zoo.errors import UsageError, ZooError, tell
from zoo.spaces.spaces import Spaces

BUSY_SECONDS = 0.05


class _Worker:
    def __init__(self, indices: range, setup: dict[str, Any]) -> None:
        self.indices = indices
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "zoo.envs.backends.workers_main", str(os.getpid())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | processes.ONE_THREAD | {"PYTHONWARNINGS": "ignore"},
            **processes.OWN_GROUP,  # Ctrl-C is for the trainer, which saves first.
        )
        self.unanswered = 0
        self.ask({**setup, "indices": [indices.start, indices.stop]})

    def ask(self, request: Any) -> None:
        assert self.process.stdin
        line = json.dumps(request).encode() + b"\n"
        self.unanswered += 1
        with suppress(OSError):  # A dead worker is reported by `answer`.
            self.process.stdin.write(line)
            self.process.stdin.flush()

    def answer(self) -> Any:
        """The reply to the latest request; replies left over from an interrupted step are dropped."""
        assert self.process.stdout
        while self.unanswered:
            if not (line := next_line(self.process.stdout)):
                raise ZooError(f"An environment worker died with {processes.how_it_ended(self.process.wait())}.")
            self.unanswered -= 1
        reply = json.loads(line)
        if "error" in reply:
            error = ZooError(reply["error"])
            for note in reply["lines"]:
                error.add_note(note)
            raise error
        return reply["value"]

    def close(self) -> None:
        """An idle worker closes its environments. One that is busy may be stuck, so it gets only a moment."""
        try:
            with suppress(subprocess.TimeoutExpired, OSError):
                self.process.communicate(timeout=BUSY_SECONDS if self.unanswered else CLOSING_SECONDS)
        finally:
            processes.kill_family(self.process)


class WorkerBatch(EnvBatch):
    """Gives exactly the results of a LocalBatch, sooner."""

    backend = "gymnasium"

    def __init__(
        self,
        task: Task,
        spaces: Spaces,
        size: int,
        count: int,
        uses_global_random: bool,
        parcel: Parcel | None = None,
        may_fly: bool = False,
    ) -> None:
        """Without a `parcel`, workers find the environment by its name."""
        self.task = task
        self.parcel = parcel
        self.may_fly = may_fly
        self.spaces = spaces
        self.size = size
        self.uses_global_random = uses_global_random
        self.check = step_check(task, spaces)
        handle, self._path = tempfile.mkstemp(prefix="zoo-steps-")
        with open(handle, "r+b") as file:
            file.truncate(StepBuffers.bytes_needed(spaces, size))
            self.buffers = StepBuffers(spaces, size, mmap.mmap(file.fileno(), 0))
        self.buffers.fill_with_valid_inputs()
        own, *others = (range(*ends) for ends in pairwise(size * part // count for part in range(count + 1)))
        setup = {
            "task": as_text(parcel.data if parcel else cloudpickle.dumps(task.recipe())),
            "path": list(map(str, sys.path)),
            "spaces": spaces.to_json(),
            "size": size,
            "buffers": self._path,
            "uses_global_random": uses_global_random,
        }
        self.workers = [_Worker(indices, setup) for indices in others]
        self.shards: list[Shard] = []
        self._started = False
        self._auto_reset = True
        self._flights: list[Flight] = []
        self._episode_flights: list[EpisodeFlight] = []
        try:
            self.shards.append(Shard(task, spaces, self.buffers, own, uses_global_random))
        except BaseException:
            self.close()
            raise

    def await_start(self) -> None:
        if self._started:
            return
        self._started = True
        for worker in list(self.workers):
            try:
                registration = worker.answer()
                same_task = bool(self.parcel) or registration == registration_of(self.task)
            except ZooError:
                same_task = False
            if not same_task:
                self._take_over(worker)
        with suppress(OSError):  # Windows cannot remove a mapped file; `close` tries again.
            os.unlink(self._path)

    def _take_over(self, worker: _Worker) -> None:
        self.workers.remove(worker)
        worker.close()
        self.shards.append(Shard(self.task, self.spaces, self.buffers, worker.indices, self.uses_global_random))

    def catch_up(self) -> bool:
        if not (self.workers and self.parcel and self.parcel.is_outdated()):
            return False
        tell(
            "A variable that the environment shares with your program has changed, which other processes cannot see. "
            "All copies now run in this one. Set workers=1 to start so, or change them with cycle.call."
        )
        for worker in list(self.workers):
            self._take_over(worker)
        return True

    def _ask(self, *request: Any) -> None:
        self.await_start()
        for worker in self.workers:
            worker.ask(request)

    def restart(self, seeds: Mapping[int, int]) -> Arrays:
        self._ask("restart", list(seeds.items()))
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
            infos.update(worker.answer())
        return checked(self.buffers.outcome(infos), self.check)

    @property
    def can_fly(self) -> bool:
        return self.may_fly and bool(self.workers)

    def launch(self, pilot: Pilot, steps: int) -> None:
        self.buffers.active[:] = True
        self.buffers.is_called_off[:] = False
        self._ask("fly", as_text(pickle.dumps(pilot)), steps)
        self._flights = [Flight(shard, pilot) for shard in self.shards]

    def advance(self) -> None:
        for flight in self._flights:
            flight.advance()

    def land(self) -> Flown:
        by_start = {flight.shard.indices.start: flight.log() for flight in self._flights}
        by_start |= {worker.indices.start: from_text(worker.answer()) for worker in self.workers}
        logs = [log for start in sorted(by_start) if (log := by_start[start])]
        for log in logs:
            check_log(log, self.check)
        return joined(logs)

    def call_off(self) -> None:
        self.buffers.is_called_off[:] = True
        for worker in self.workers:
            worker.answer()

    @property
    def can_fly_episodes(self) -> bool:
        return self.spaces.seats == 1

    def launch_episodes(self, pilot: Pilot, seeds: Sequence[int]) -> None:
        self._ask("launch_episodes", as_text(pickle.dumps(pilot)), list(seeds))
        self._episode_flights = [EpisodeFlight(shard, pilot, seeds, self.check) for shard in self.shards]
        for worker in self.workers:
            worker.answer()

    def next_leg(self, until: int) -> Leg:
        self._ask("next_leg", until)
        legs = [flight.leg(until) for flight in self._episode_flights]
        legs += [from_text(worker.answer()) for worker in self.workers]
        return Leg([episode for leg in legs for episode in leg.episodes], any(leg.has_moved for leg in legs))

    def call(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        try:
            arguments = cloudpickle.dumps((name, args, kwargs))
        except (TypeError, pickle.PicklingError) as error:
            raise UsageError(f"These arguments cannot reach a worker process ({error}). Set workers=1.") from error
        self._ask("call", as_text(arguments))
        results = {shard.indices.start: shard.call(name, args, kwargs) for shard in self.shards}
        results |= {worker.indices.start: from_text(worker.answer()) for worker in self.workers}
        return [result for start in sorted(results) for result in results[start]]

    def close(self) -> None:
        with ExitStack() as stack:  # Each is closed even if another's closing is interrupted.
            for shard in self.shards:
                stack.callback(shard.close)
            for worker in self.workers:
                stack.callback(worker.close)
        with suppress(OSError):
            os.unlink(self._path)
