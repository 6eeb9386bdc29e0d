"""Running parts of a command in workers, for several seeds or several ranks."""

import signal
import socket
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import IO, Any, NoReturn

from zoo.base import processes
from zoo.base.machine import threads
from zoo.base.workers import Worker, close_all
from zoo.errors import Interrupted, ZooError
from zoo.training.signals import Signals
from zoo_cli.program import run_program

POLL_SECONDS = 0.05


def _stop(number: int, frame: object) -> NoReturn:
    Signals.stop_all(number)  # In case something swallows the exception, as an import may.
    raise Interrupted(number)


def _run_as_command(work: Callable[[], None], words: list[str]) -> NoReturn:
    """In the worker. Its exit status is its answer."""
    sys.argv = words
    usual_handler = signal.signal(signal.SIGTERM, _stop)
    try:
        run_program(work)
    except Exception:  # Under --debug.
        sys.exit(traceback.format_exc())
    finally:
        signal.signal(signal.SIGTERM, usual_handler)
    sys.exit(0)


def start(name: str, work: Callable[[], None], variables: Mapping[str, object], log: IO[Any] | None = None) -> Worker:
    return Worker(name, partial(_run_as_command, work, sys.argv), variables, log=log)


@contextmanager
def _pool() -> Iterator[dict[int, Worker]]:
    """Running workers, by number. However the block ends, they are gone afterwards."""
    running: dict[int, Worker] = {}
    try:
        yield running
    except KeyboardInterrupt:  # A second Ctrl-C does not wait.
        for worker in running.values():
            worker.kill()
        raise
    finally:
        close_all(running.values())


def _take_ended(running: dict[int, Worker], must_stop: bool) -> dict[int, int]:
    """Wait for a moment, and give the exit statuses of those that have ended."""
    if must_stop:
        for worker in running.values():
            worker.stop()
    time.sleep(POLL_SECONDS)
    numbers = [number for number, worker in running.items() if worker.has_ended()]
    return {number: running.pop(number).process.returncode for number in numbers}


def _rank_variables(count: int) -> dict[str, object]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    return {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": port,
        "WORLD_SIZE": count,
        "LOCAL_WORLD_SIZE": count,
        "OMP_NUM_THREADS": max(1, threads() // count),
        "USE_LIBUV": int(sys.platform != "win32"),  # Torch for Windows is built without it.
    }


def run_ranks(count: int, work: Callable[[], None]) -> int:
    """Do `work` in the processes that torchrun would start on this machine, and give the exit status.

    Torch's launchers would do no better than the pool that seeds need anyway. They end with status 1 and a traceback
    whatever a rank's status was, and on SIGUSR1 they die without waiting for the ranks to save.
    """
    shared = _rank_variables(count)
    failures: dict[int, int] = {}
    with Signals() as signals, _pool() as running:
        for rank in range(count):
            running[rank] = start(f"Process {rank}", work, {**shared, "RANK": rank, "LOCAL_RANK": rank})
        while running:
            ended = _take_ended(running, must_stop=bool(signals.caught or failures))
            failures |= {rank: status for rank, status in ended.items() if status}

    # The others' statuses may only say that they were asked to stop.
    asked = {128 + signal.SIGTERM, -signal.SIGTERM}
    causes = {rank: status for rank, status in failures.items() if status not in asked}
    for rank, status in causes.items():
        if status < 0 and -status != signals.caught:  # It printed no error of its own.
            raise ZooError(
                f"Process {rank} died with {processes.how_it_ended(status)}. "
                "`zoo resume` continues from the last checkpoint."
            )
    if signals.caught and causes.get(0) not in (1, 2):  # Unless rank 0 could not save.
        return 128 + signals.caught
    return next(iter(causes.values()), 128 + signal.SIGTERM if failures else 0)


def run_in_turns(jobs: Sequence[Callable[[], Worker]], at_once: int, ended: Callable[[int, int], None]) -> None:
    """Keep `at_once` jobs going, telling `ended` each one's index and exit status."""
    waiting = list(enumerate(jobs))
    with Signals() as signals, _pool() as running:
        while running or (waiting and not signals.caught):
            if waiting and len(running) < at_once and not signals.caught:
                index, job = waiting.pop(0)
                running[index] = job()
            for index, status in _take_ended(running, must_stop=bool(signals.caught)).items():
                ended(index, status)
    signals.check()
