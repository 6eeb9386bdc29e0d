"""The program that a worker of a `WorkerBatch` runs, and the form of their messages.

Requests and replies are lines of JSON on pipes, with any objects pickled. A worker ends when its input closes, so none
outlives its run, and it starts as `python -m`, so the user's script is never imported again.
"""

import base64
import json
import mmap
import os
import pickle
import select
import sys
import threading
import time
from contextlib import suppress
from typing import IO, Any

import cloudpickle
import gymnasium

from zoo.base import processes
from zoo.base.shortage import as_shortage
from zoo.base.silence import reporting_silence
from zoo.base.stacks import exit_as_error, users_lines
from zoo.envs.backends.batch import step_check
from zoo.envs.backends.buffers import StepBuffers
from zoo.envs.backends.episode_flights import EpisodeFlight
from zoo.envs.backends.flights import Flight
from zoo.envs.backends.shard import Shard
from zoo.envs.task import Task
from zoo.errors import ZooError, first_line
from zoo.spaces.spaces import Spaces

AWAKE_SECONDS = 1e-3
CLOSING_SECONDS = 2


def next_line(pipe: IO[bytes]) -> bytes:
    """Stays awake for a moment first: a core that sleeps between steps is slow to wake, and its caches go cold."""
    if sys.platform == "linux":
        deadline = time.perf_counter() + AWAKE_SECONDS
        watcher = select.poll()
        watcher.register(pipe, select.POLLIN)
        while not watcher.poll(0) and time.perf_counter() < deadline:
            os.sched_yield()
    return pipe.readline()


def registration_of(task: Task) -> str:
    """An id may be registered by the user's script alone, or differently there; a worker must notice."""
    return repr(gymnasium.registry.get(str(task.id).rpartition(":")[2]))


def as_text(pickled: bytes | None) -> str:
    return base64.b64encode(pickled or b"").decode()


def from_text(text: str) -> Any:
    return pickle.loads(base64.b64decode(text))


def _end_with(parent: int) -> None:
    """For a worker stuck in its environment, which would never notice its input closing."""
    processes.wait_for_end(parent)
    time.sleep(CLOSING_SECONDS)
    processes.leave_now(1)


def _failure(error: Exception) -> dict[str, Any]:
    message = str(error) if isinstance(error, ZooError) else first_line(error)
    return {"error": message, "lines": [*users_lines(error), *getattr(error, "__notes__", ())]}


class _Server:
    """Each method answers the requests of its name."""

    _episode_flight: EpisodeFlight

    def __init__(self, setup: dict[str, Any]) -> None:
        sys.path[:] = setup["path"]
        self.task = Task.from_recipe(from_text(setup["task"]))
        self.spaces = spaces = Spaces.from_json(setup["spaces"])
        with open(setup["buffers"], "r+b") as file:
            buffers = StepBuffers(spaces, setup["size"], mmap.mmap(file.fileno(), 0))
        self.shard = Shard(self.task, spaces, buffers, range(*setup["indices"]), setup["uses_global_random"])

    def restart(self, seeds: list[tuple[int, int]]) -> None:
        self.shard.restart(dict(seeds))

    def step(self, auto_reset: bool) -> list[Any]:
        return list(self.shard.step(auto_reset).items())

    def fly(self, pilot: str, steps: int) -> str:
        flight = Flight(self.shard, from_text(pilot))
        for _ in range(steps):
            flight.advance()
        return as_text(pickle.dumps(flight.log()))

    def launch_episodes(self, pilot: str, seeds: list[int]) -> None:
        check = step_check(self.task, self.spaces)
        self._episode_flight = EpisodeFlight(self.shard, from_text(pilot), seeds, check)

    def next_leg(self, until: int) -> str:
        return as_text(pickle.dumps(self._episode_flight.leg(until)))

    def call(self, arguments: str) -> str:
        return as_text(cloudpickle.dumps(self.shard.call(*from_text(arguments))))


def _serve() -> None:
    threading.Thread(target=_end_with, args=(int(sys.argv[1]),), daemon=True).start()
    reading, writing = processes.become_server()
    requests = os.fdopen(reading, "rb")
    replies = os.fdopen(writing, "w")
    server = None
    while line := next_line(requests):
        request = json.loads(line)
        try:
            if server is None:
                server = _Server(request)
                value = registration_of(server.task)
            else:
                name, *arguments = request
                value = getattr(server, name)(*arguments)
            reply = {"value": value}
        except SystemExit as error:
            reply = _failure(exit_as_error(error))
        except Exception as error:
            reply = _failure(as_shortage(error) or error)
        try:
            print(json.dumps(reply), file=replies, flush=True)
        except OSError:
            break
    if server:
        server.shard.close()
    with suppress(OSError):
        sys.stdout.flush()
    processes.leave_now(0)  # The trainer is waiting, and tearing the interpreter down takes a tenth of a second.


if __name__ == "__main__":
    with reporting_silence(("zoo.envs.backends.shard.",)):
        _serve()
