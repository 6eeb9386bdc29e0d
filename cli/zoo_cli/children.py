"""Running this same command again in other processes, for several seeds or several ranks."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import IO, Any, Self

from zoo.base import processes
from zoo.base.machine import threads
from zoo.errors import ZooError
from zoo.training.signals import Signals

Child = subprocess.Popen[bytes]
_IS_CHILD = "ZOO_CHILD"
POLL_SECONDS = 0.05
GRACE_SECONDS = 30
"""How long children have to save once they are asked to stop, before they are killed."""


def stop_with_parent() -> None:
    """In a child, stop when stdin closes. It is a pipe from the parent, so it closes however the parent ends."""

    def wait(pipe: int) -> None:
        os.read(pipe, 1)
        signal.raise_signal(signal.SIGTERM)

    if os.environ.pop(_IS_CHILD, None):
        threading.Thread(target=wait, args=(processes.private_stdin(),), daemon=True).start()


def start(extra: Sequence[object], variables: Mapping[str, object], log: IO[Any] | None = None) -> Child:
    """Run this command again with `extra` arguments. An option that is given twice takes its later value."""
    environment = {**os.environ, _IS_CHILD: "1"} | {name: str(value) for name, value in variables.items()}
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "zoo_cli", *sys.argv[1:], *map(str, extra)],
        stdin=subprocess.PIPE,
        stdout=log,
        stderr=log,
        env=environment,
        **processes.OWN_GROUP,  # Ctrl-C reaches it once, through its parent.
    )


class _Family:
    """Running children, by number. However its `with` block ends, they are gone afterwards."""

    def __init__(self) -> None:
        self.running: dict[int, Child] = {}
        self._deadline: float | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *rest: object) -> None:
        try:
            while self.running and kind is not KeyboardInterrupt:  # A second Ctrl-C does not wait.
                self.ask_to_stop()
                self.ended()
        finally:
            self._kill()

    def _kill(self) -> None:
        for child in self.running.values():
            processes.kill_family(child)

    def ask_to_stop(self) -> None:
        self._deadline = self._deadline or time.monotonic() + GRACE_SECONDS
        for child in self.running.values():
            assert child.stdin
            child.stdin.close()

    def ended(self) -> dict[int, int]:
        """Wait for a moment, and give the exit statuses of those that have ended."""
        time.sleep(POLL_SECONDS)
        if self._deadline and time.monotonic() > self._deadline:
            self._kill()
        numbers = [number for number, child in self.running.items() if child.poll() is not None]
        return {number: self.running.pop(number).returncode for number in numbers}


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


def run_ranks(count: int, extra: Sequence[object] = ()) -> int:
    """Start what torchrun would on this machine, and give the exit status."""
    shared = _rank_variables(count)
    failures: dict[int, int] = {}
    with Signals() as signals, _Family() as family:
        for rank in range(count):
            family.running[rank] = start(extra, {**shared, "RANK": rank, "LOCAL_RANK": rank})
        while family.running:
            if signals.caught or failures:
                family.ask_to_stop()
            failures |= {rank: status for rank, status in family.ended().items() if status}

    # The others' statuses may only say that they were asked to stop.
    asked = {128 + signal.SIGTERM, -signal.SIGTERM}
    causes = {rank: status for rank, status in failures.items() if status not in asked}
    for rank, status in causes.items():
        if status < 0 and -status != signals.caught:  # It printed no error of its own.
            raise ZooError(
                f"Process {rank} died with {processes.how_it_ended(status)}. "
                "`zoo resume` continues from the last checkpoint."
            )
    if signals.caught and causes.get(0) not in (1, 2):  # Unless the leader could not save.
        return 128 + signals.caught
    return next(iter(causes.values()), 128 + signal.SIGTERM if failures else 0)


def run_in_turns(jobs: Sequence[Callable[[], Child]], at_once: int, ended: Callable[[int, int], None]) -> None:
    """Keep `at_once` jobs going, telling `ended` each one's index and exit status."""
    waiting = list(enumerate(jobs))
    with Signals() as signals, _Family() as family:
        while family.running or (waiting and not signals.caught):
            if signals.caught:
                family.ask_to_stop()
            elif waiting and len(family.running) < at_once:
                index, job = waiting.pop(0)
                family.running[index] = job()
            for index, status in family.ended().items():
                ended(index, status)
    signals.check()
