"""Running this same command again in other processes, for several seeds or several ranks."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import IO, Any

from zoo.errors import Interrupted, ZooError
from zoo.training.signals import Signals

_IS_CHILD = "ZOO_CHILD"
POLL_SECONDS = 0.05
GRACE_SECONDS = 20
"""How long the other ranks have to save after one has failed, before they are killed."""


def stop_with_parent() -> None:
    """In a child, stop when stdin closes. It is a pipe from the parent, so it closes however the parent ends."""

    def wait() -> None:
        os.read(0, 1)
        signal.raise_signal(signal.SIGTERM)

    if os.environ.pop(_IS_CHILD, None):
        threading.Thread(target=wait, daemon=True).start()


def start(
    extra: Sequence[object], variables: Mapping[str, object], log: IO[Any] | None = None
) -> subprocess.Popen[bytes]:
    """Run this command again with `extra` arguments. An option that is given twice takes its later value."""
    environment = {**os.environ, _IS_CHILD: "1"} | {name: str(value) for name, value in variables.items()}
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "zoo_cli", *sys.argv[1:], *map(str, extra)],
        stdin=subprocess.PIPE,
        stdout=log,
        stderr=log,
        env=environment,
        start_new_session=True,  # Ctrl-C reaches it once, through its parent.
    )


def _ask_to_stop(children: Sequence[subprocess.Popen[bytes]]) -> None:
    for child in children:
        assert child.stdin
        child.stdin.close()


def run_ranks(count: int, extra: Sequence[object] = ()) -> int:
    """Start what torchrun would on this machine, and give the exit status."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    shared = {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": port,
        "WORLD_SIZE": count,
        "LOCAL_WORLD_SIZE": count,
        "OMP_NUM_THREADS": 1,
    }
    with Signals() as signals:
        ranks = [start(extra, {**shared, "RANK": rank, "LOCAL_RANK": rank}) for rank in range(count)]
        deadline = None
        while None in (statuses := [rank.poll() for rank in ranks]):
            has_failure = any(statuses)
            if signals.caught or has_failure:
                _ask_to_stop(ranks)
            if has_failure and deadline is None:
                deadline = time.monotonic() + GRACE_SECONDS
            if deadline is not None and time.monotonic() > deadline:
                for rank in ranks:
                    rank.kill()
            time.sleep(POLL_SECONDS)
    if signals.caught:
        return 128 + signals.caught
    leader_status = ranks[0].returncode
    if leader_status < 0:  # A signal killed it, so it printed no error of its own.
        raise ZooError("The leading process died. `zoo resume` continues from its last checkpoint.")
    if leader_status:
        return leader_status
    return 1 if any(statuses) else 0


def run_in_turns(
    jobs: Sequence[Callable[[], subprocess.Popen[bytes]]], at_once: int, ended: Callable[[int, int], None]
) -> None:
    """Keep `at_once` jobs going, telling `ended` each one's index and exit status."""
    waiting = list(enumerate(jobs))
    running: dict[int, subprocess.Popen[bytes]] = {}
    with Signals() as signals:
        while running or (waiting and not signals.caught):
            if signals.caught:
                _ask_to_stop(list(running.values()))
            elif waiting and len(running) < at_once:
                index, job = waiting.pop(0)
                running[index] = job()
            finished = [index for index, child in running.items() if child.poll() is not None]
            for index in finished:
                ended(index, running.pop(index).returncode)
            time.sleep(POLL_SECONDS)
    if signals.caught:
        raise Interrupted(signals.caught)
