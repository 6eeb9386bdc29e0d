"""Ends runs at random moments and checks what each end left: `python many_kills.py AGENT COUNT`.

Every life of a run is the real command, in a fork of this process, which has imported everything once.
"""

import gc
import json
import os
import random
import resource
import shutil
import signal
import sys
import time
from collections import Counter
from pathlib import Path

import psutil

import zoo
from support import flags, toy, trained, wait_until, wander
from zoo.training import loop, progress
from zoo.training.run_folder import METRICS, read_metrics, read_state
from zoo_cli.main import main

RUN = Path("run")
GENTLE = ["SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "closed pipe"]
WAYS = [*GENTLE, "SIGKILL", "SIGKILL", "full disk", "full disk"]
LIVES_OF_A_RUN = 40
WITH_WORKERS = 8
"""The lives of the first run, which has a worker process and so starts slowly."""


def launch(words, saves_every_cycle):
    """The process, and the reading end of its output."""
    reader, writer = os.pipe()
    if pid := os.fork():
        os.close(writer)
        os.read(reader, 1)
        return psutil.Process(pid), reader
    status = 99
    try:
        os.close(reader)
        os.dup2(writer, 1)
        os.dup2(writer, 2)
        # The old streams may remember that they could seek, which a pipe cannot.
        sys.stdout = os.fdopen(1, "w", closefd=False)
        sys.stderr = os.fdopen(2, "w", closefd=False)
        loop.CHECKPOINT_SECONDS = 0 if saves_every_cycle else 1000
        progress.PLAIN_LINES = 10**6  # A line in every cycle, so that a closed pipe is noticed.
        sys.argv = ["zoo", *words]
        os.write(writer, b"\n")
        main()
    except SystemExit as request:
        status = request.code
    except KeyboardInterrupt:
        status = 130
    finally:
        os._exit(status)


def logged():
    return [row["step"] for row in read_metrics(RUN)]


def saved():
    return read_state(RUN)["state"]["history"]["steps"]


def end(process, output, way, rng):
    """Its exit status and its last words."""
    if way == "closed pipe":
        os.close(output)
        return process.wait(60), ""
    if way == "full disk":
        room = rng.randrange((RUN / "state/state.safetensors").stat().st_size)
        process.rlimit(resource.RLIMIT_FSIZE, (room, room))
    else:
        process.send_signal(signal.Signals[way])
    with open(output) as pipe:
        words = pipe.read()  # To the end, so every process that shares it has gone.
    return process.wait(60), words


def one_life(words, way, rng):
    is_new = words[0] == "train"
    before = 0 if is_new else saved()
    # Gentle ends get no help from periodic checkpoints. For the others, most moments then lie inside a save.
    process, output = launch(words, saves_every_cycle=way not in GENTLE)
    is_under_way = is_new or rng.random() < 0.8
    if is_under_way:
        last = max(logged(), default=0) if not is_new else 0
        wait_until(lambda: (RUN / METRICS).exists() and max(logged(), default=0) > last)
    time.sleep(rng.uniform(0, 0.08))
    status, said = end(process, output, way, rng)

    number = {"closed pipe": signal.SIGPIPE, "full disk": 0}.get(way, getattr(signal, way, None))
    statuses = {1} if way == "full disk" else {-9} if way == "SIGKILL" else {128 + number}
    assert status in statuses or (not is_under_way and status == -number), (way, status, said)
    assert "Traceback" not in said and (way != "full disk" or "Cannot write" in said), said
    steps = [0, 0, *logged()]
    assert saved() >= before and steps[2:] == sorted(set(steps[2:]))
    if is_under_way:
        assert saved() == steps[-1] if way in GENTLE else saved() >= steps[-2], (way, saved(), steps[-3:])
    zoo.load(RUN)


def strays():
    others = (process for process in psutil.process_iter(["cwd"]) if process.pid != os.getpid())
    return [process for process in others if process.info["cwd"] == os.getcwd() and process.pid != os.getppid()]


def one_run(agent, lives, workers, rng):
    words = ["train", agent, toy("Wander"), "--out", str(RUN)]
    words += flags(agent, steps=10**6, evaluations=3000, eval_episodes=1, workers=workers)
    words += [word for key in wander(agent) for word in ("--env-arg", f"{key}=true")]
    ways = rng.choices(WAYS, k=lives)
    for way in ways:
        one_life(words, way, rng)
        words = ["resume", str(RUN), "--import", "toy_envs"]
    wait_until(lambda: not strays(), seconds=10)
    total = saved() + 200
    assert zoo.resume(RUN, steps=total).train().steps >= total and logged() == sorted(set(logged()))
    assert [path.name for path in RUN.rglob(".*")] in ([], [".lock"]), [*RUN.rglob(".*")]
    shutil.rmtree(RUN)
    return ways


if __name__ == "__main__":
    name, count = sys.argv[1], int(sys.argv[2])
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # Under nohup or in the background, these would be ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    trained(name)
    gc.freeze()
    generator = random.Random(name)
    ended = one_run(name, WITH_WORKERS, 2, generator)
    while len(ended) < count:
        ended += one_run(name, min(LIVES_OF_A_RUN, count - len(ended)), 1, generator)
    print(json.dumps(Counter(ended)))
