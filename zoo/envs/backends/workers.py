"""A batch shared between this process and a few workers, each stepping many environments through shared memory.

Requests and replies are lines of JSON on pipes, with any objects pickled. A worker ends when its input closes, so none
outlives its run, and it starts as `python -m`, so the user's script is never imported again.
"""

import base64
import json
import mmap
import os
import pickle
import select
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from itertools import pairwise
from typing import IO, Any

import cloudpickle
import gymnasium

from zoo.base import processes
from zoo.base.shortage import as_shortage
from zoo.base.silence import reporting_silence
from zoo.base.stacks import exit_as_error, users_lines
from zoo.envs.backends.batch import Arrays, EnvBatch, Flown, Pilot, Step, checked, step_check
from zoo.envs.backends.buffers import Infos, StepBuffers
from zoo.envs.backends.flights import Flight, Log, check_log, joined
from zoo.envs.backends.local import Shard
from zoo.envs.parcels import Parcel
from zoo.envs.task import Task
from zoo.errors import UsageError, ZooError, first_line, tell
from zoo.spaces.spaces import Spaces

AWAKE_SECONDS = 1e-3
BUSY_SECONDS = 0.05
CLOSING_SECONDS = 2


def _next_line(pipe: IO[bytes]) -> bytes:
    """Stays awake for a moment first: a core that sleeps between steps is slow to wake, and its caches go cold."""
    if sys.platform == "linux":
        deadline = time.perf_counter() + AWAKE_SECONDS
        watcher = select.poll()
        watcher.register(pipe, select.POLLIN)
        while not watcher.poll(0) and time.perf_counter() < deadline:
            os.sched_yield()
    return pipe.readline()


def _registration(task: Task) -> str:
    """An id may be registered by the user's script alone, or differently there; a worker must notice."""
    return repr(gymnasium.registry.get(str(task.id).rpartition(":")[2]))


class _Worker:
    def __init__(self, indices: range, setup: dict[str, Any]) -> None:
        self.indices = indices
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(os.getpid())],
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
            if not (line := _next_line(self.process.stdout)):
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
            "task": _as_text(parcel.data if parcel else cloudpickle.dumps(task.recipe())),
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
                same_task = bool(self.parcel) or registration == _registration(self.task)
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
        self._ask("fly", _as_text(pickle.dumps(pilot)), steps)
        self._flights = [Flight(shard, pilot) for shard in self.shards]

    def advance(self) -> None:
        for flight in self._flights:
            flight.advance()

    def land(self) -> Flown:
        by_start = {flight.shard.indices.start: flight.log() for flight in self._flights}
        by_start |= {worker.indices.start: _from_text(worker.answer()) for worker in self.workers}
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
            arguments = cloudpickle.dumps((name, args, kwargs))
        except (TypeError, pickle.PicklingError) as error:
            raise UsageError(f"These arguments cannot reach a worker process ({error}). Set workers=1.") from error
        self._ask("call", _as_text(arguments))
        results = {shard.indices.start: shard.call(name, args, kwargs) for shard in self.shards}
        results |= {worker.indices.start: _from_text(worker.answer()) for worker in self.workers}
        return [result for start in sorted(results) for result in results[start]]

    def close(self) -> None:
        with ExitStack() as stack:  # Each is closed even if another's closing is interrupted.
            for shard in self.shards:
                stack.callback(shard.close)
            for worker in self.workers:
                stack.callback(worker.close)
        with suppress(OSError):
            os.unlink(self._path)


def _as_text(pickled: bytes | None) -> str:
    return base64.b64encode(pickled or b"").decode()


def _from_text(text: str) -> Any:
    return pickle.loads(base64.b64decode(text))


def _end_with(parent: int) -> None:
    """For a worker stuck in its environment, which would never notice its input closing."""
    processes.wait_for_end(parent)
    time.sleep(CLOSING_SECONDS)
    processes.leave_now(1)


def _failure(error: Exception) -> dict[str, Any]:
    message = str(error) if isinstance(error, ZooError) else first_line(error)
    return {"error": message, "lines": [*users_lines(error), *getattr(error, "__notes__", ())]}


def _fly(shard: Shard, pilot: Pilot, steps: int) -> Log | None:
    flight = Flight(shard, pilot)
    for _ in range(steps):
        flight.advance()
    return flight.log()


def _serve() -> None:
    threading.Thread(target=_end_with, args=(int(sys.argv[1]),), daemon=True).start()
    reading, writing = processes.become_server()
    requests = os.fdopen(reading, "rb")
    replies = os.fdopen(writing, "w")
    shard = None
    while line := _next_line(requests):
        request = json.loads(line)
        value: Any
        try:
            if shard is None:
                sys.path[:] = request["path"]
                task = Task.from_recipe(_from_text(request["task"]))
                spaces = Spaces.from_json(request["spaces"])
                with open(request["buffers"], "r+b") as file:
                    buffers = StepBuffers(spaces, request["size"], mmap.mmap(file.fileno(), 0))
                shard = Shard(task, spaces, buffers, range(*request["indices"]), request["uses_global_random"])
                value = _registration(task)
            elif request[0] == "step":
                value = list(shard.step(request[1]).items())
            elif request[0] == "fly":
                value = _as_text(pickle.dumps(_fly(shard, _from_text(request[1]), request[2])))
            elif request[0] == "restart":
                value = None
                shard.restart(dict(request[1]))
            else:
                value = _as_text(cloudpickle.dumps(shard.call(*_from_text(request[1]))))
            reply = {"value": value}
        except SystemExit as error:
            reply = _failure(exit_as_error(error))
        except Exception as error:
            reply = _failure(as_shortage(error) or error)
        try:
            print(json.dumps(reply), file=replies, flush=True)
        except OSError:
            break
    if shard:
        shard.close()
    with suppress(OSError):
        sys.stdout.flush()
    processes.leave_now(0)  # The trainer is waiting, and tearing the interpreter down takes a tenth of a second.


if __name__ == "__main__":
    with reporting_silence(("zoo.envs.backends.local.",)):
        _serve()
