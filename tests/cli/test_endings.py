"""However a run ends, its work is saved, its children are gone and its exit status is true."""

import json
import os
import pty
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
import torch

import zoo
from support import AGENTS, TESTS, Ran, are_gone, cli, environment, finish, flags, forked, start, wait_until
from zoo.models.tensors import read_tensors
from zoo.training.pages import read_page
from zoo.training.run_folder import read_metrics, read_state, state_files


def training(agent="ppo", *more, env=None, **settings):
    arguments = [word for key, value in (env or {}).items() for word in ("--env-arg", f"{key}={value}")]
    settings = {"steps": 10**8} | settings
    return ["train", agent, "moody_env:Moody", *arguments, *flags(agent, **settings), "--out", "run", *more]


def logged(run="run"):
    return max((row["step"] for row in read_metrics(Path(run))), default=0)


def saved(run="run"):
    return read_state(Path(run))["state"]["history"]["steps"]


def is_all_saved(run="run"):
    return 0 < saved(run) == logged(run)


@contextmanager
def family_of(pid):
    """Its descendants, which must be gone after the block."""
    family = psutil.Process(pid).children(recursive=True)
    try:
        yield family
        wait_until(lambda: are_gone(family), seconds=10)
    finally:
        for process in [process for process in family if process.is_running()]:
            process.kill()


@pytest.mark.parametrize(
    ("mood", "where", "message", "line"),
    [
        ("leave", "", "called sys.exit()", "sys.exit()"),
        pytest.param("leave", "worker", "called sys.exit()", "sys.exit()", marks=pytest.mark.slow),
        ("stumble", "", "KeyError", 'return {}["a missing key"]'),
        ("stumble", "worker", "KeyError", 'return {}["a missing key"]'),
        ("gorge", "", "Memory ran out in the environments", "np.ones(1 << 55"),
    ],
)
def test_a_failing_environment_is_saved_and_its_own_lines_are_shown(mood, where, message, line):
    ran = cli(*training(env={"mood": mood, "where": where}, workers=2 if where else 1))
    assert ran.refused(message, status=1) and is_all_saved()
    assert line in ran.err and 'moody_env.py", line' in ran.err and "backends" not in ran.err


def test_an_exit_or_an_error_before_training_is_a_failure_too():
    assert cli(*training(env={"mood": "leave", "after": 0})).refused("sys.exit()", status=1)
    ran = cli(*training("ppo", "--wrapper", "moody_env:Clumsy"))
    assert ran.refused("ZeroDivisionError", status=1) and "return reward / 0" in ran.err


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGUSR1])
def test_a_closed_terminal_and_a_schedulers_warning_save(number):
    with forked(*training()) as (pid, result):
        wait_until(logged)
        os.kill(pid, number)
        ran = result()
    assert ran.status == 128 + number and "zoo resume run" in ran.err and is_all_saved()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["pipe", "terminal"])
def test_a_run_whose_output_closes_saves_and_stops(kind):
    """A terminal also sends SIGHUP, and either that or a failed write may come first."""
    reader, writer = os.pipe() if kind == "pipe" else pty.openpty()
    code = "import os; os.login_tty(1); " if kind == "terminal" else ""
    code += "import zoo.training.progress as p; p.PLAIN_LINES = 10**6; from zoo_cli.main import main; main()"
    command = [sys.executable, "-c", code, *training()]
    process = subprocess.Popen(command, env=environment() | {"TERM": "xterm"}, stdout=writer, stderr=writer)
    try:
        os.close(writer)
        wait_until(lambda: os.read(reader, 4096) and logged())
        os.close(reader)
        assert process.wait(60) in ((141,) if kind == "pipe" else (129, 141)) and is_all_saved()
    finally:
        process.kill()


@pytest.mark.parametrize(
    ("mood", "where"),
    [
        ("deadlock", ""),
        pytest.param("hang", "", marks=pytest.mark.slow),
        pytest.param("defy", "", marks=pytest.mark.slow),
        pytest.param("deadlock", "worker", marks=pytest.mark.slow),
    ],
)
def test_a_hung_environment_is_left_behind_with_its_simulator(mood, where):
    words = training(env={"mood": mood, "where": where, "simulator": True}, workers=2 if where else 1)
    with forked(*words) as (pid, result):
        wait_until(lambda: [*Path().glob("stuck-*")])
        with family_of(pid) as family:
            os.kill(pid, signal.SIGTERM)
            asked = time.monotonic()
            ran = result()
    print(f"left after {time.monotonic() - asked:.1f} s")
    assert family and ran.status == 143 and is_all_saved()
    assert "Stopped and saved" in ran.err and f"in {'has_message' if where else mood}" in ran.err


def test_a_suspended_worker_does_not_hold_up_a_signal_and_still_closes():
    words = training(env={"mood": "linger", "after": 10**9, "where": "worker"}, workers=2, num_envs=2)
    with forked(*words) as (pid, result):
        wait_until(logged)
        with family_of(pid) as (worker, *_):
            worker.suspend()
            os.kill(pid, signal.SIGTERM)
            ran = result()
    assert ran.status == 143 and is_all_saved() and [*Path().glob("closed-*")] and "killed" not in ran.err


@pytest.mark.slow
def test_environments_that_close_one_after_another_all_close_after_a_signal():
    """Together they take longer than a stuck run is given."""
    words = training(env={"mood": "linger", "after": 10**9, "where": "worker"}, workers=2, num_envs=72, evaluations=0)
    with forked(*words) as (pid, result):
        wait_until(logged)
        os.kill(pid, signal.SIGTERM)
        assert result().status == 143 and len([*Path().glob("closed-*")]) >= 36


@pytest.mark.slow
def test_the_workers_of_a_population_end_with_a_killed_command():
    words = ["tune", "ppo", "moody_env:Moody", "--env-arg", "mood=hang", "--env-arg", "where=worker", "--pbt"]
    with forked(*words, "--members", 2, "--processes", 2, "--steps", "20M", "--set", "workers=1") as (pid, _):
        wait_until(lambda: [*Path().glob("stuck-*")])
        with family_of(pid) as family:
            os.kill(pid, signal.SIGKILL)
    assert family


@pytest.mark.slow
@pytest.mark.parametrize(("mood", "where"), [("hang", ""), ("deadlock", "rank0"), ("deadlock", "rank1")])
def test_hung_ranks_save_and_leave(mood, where):
    process = start(*training("dqn", "--processes", 2, env={"mood": mood, "where": where}))
    wait_until(lambda: [*Path().glob("stuck-*")])
    with family_of(process.pid):
        process.terminate()
        asked = time.monotonic()
        ran = finish(process)
    print(f"left after {time.monotonic() - asked:.1f} s")
    assert ran.status == 143 and is_all_saved() and "Error" not in ran.err


def replays(run="run"):
    """The observations that each of two processes has saved."""
    documents = [json.loads(state_files(Path(run), rank)[0].read_text()) for rank in range(2)]
    replays = [document["state"]["replay"] for document in documents]
    pages = [read_page(Path(run), replay["pages"]["0"]["$page"]) for replay in replays]
    return [page["observation"][: int(page["real"].any(1).nonzero().max()) + 2] for page in pages]


@pytest.mark.slow
def test_every_process_keeps_its_own_replay():
    assert finish(start(*training("dqn", "--processes", 2, steps=512))).status == 0
    before = replays()
    assert finish(start("resume", "run", "--import", "moody_env", "--steps", 1024, "--processes", 2)).status == 0
    assert not torch.equal(before[0][:20], before[1][:20])
    for old, new in zip(before, replays(), strict=True):
        assert len(new) > len(old) and torch.equal(old[:20], new[:20])
    assert cli("resume", "run", "--import", "moody_env", "--steps", 1200, "--processes", 1).status == 0


@pytest.mark.slow
def test_the_failure_of_any_rank_is_the_runs():
    ran = finish(start(*training("ppo", "--processes", 2, env={"mood": "leave", "where": "rank1"})))
    assert ran.status == 1 and "called sys.exit()" in ran.err and is_all_saved()


@pytest.mark.slow
@pytest.mark.parametrize(("mood", "words"), [("vanish", "exit status 0"), ("stumble", '{}["a missing key"]')])
def test_a_seed_that_did_not_finish_is_not_reported_as_done(mood, words):
    ran = finish(start(*training("ppo", "--seeds", "1", env={"mood": mood})))
    assert ran.status == 1 and "1 of 1 seeds failed" in ran.err and words in ran.err


@pytest.mark.slow
def test_a_crash_in_native_code_shows_where():
    ran = finish(start(*training(env={"mood": "crash"})))
    assert ran.status == -signal.SIGSEGV and "in crash" in ran.err


def two_nodes(*words):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    command += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    return [
        subprocess.Popen([*command, f"--node-rank={node}", "-m", "zoo_cli", *words], cwd=folder, env=environment())
        for node, folder in enumerate(["first", "second"])
    ]


@pytest.mark.slow
def test_two_machines_with_folders_of_their_own_resume_after_one_is_killed():
    Path("first").mkdir()
    Path("second").mkdir()
    first, second = two_nodes(*training("dqn"))
    wait_until(lambda: logged("first/run") > 500, seconds=180)
    for process in [*psutil.Process(second.pid).children(), second]:
        process.kill()
    assert first.wait(120) == 1 and second.wait() and is_all_saved("first/run")

    total = saved("first/run") + 1000
    nodes = two_nodes("resume", "run", "--import", "moody_env", "--steps", str(total))
    assert [node.wait(180) for node in nodes] == [0, 0] and saved("first/run") >= total
    rank_zero, other = (
        read_tensors(state_files(Path(folder, "run"), rank)[1]) for rank, folder in enumerate(["first", "second"])
    )
    assert all(torch.equal(rank_zero[name], other[name]) for name in rank_zero if "/replay/" not in name)
    assert zoo.load("first/run").results["processes"] == 2 and not Path("second/run/model").exists()


def test_ctrl_c_outside_training_leaves_no_traceback():
    words = ["check", "moody_env:Moody", "--env-arg", "mood=hang", "--env-arg", "after=0"]
    with forked(*words) as (pid, result):
        wait_until(lambda: [*Path().glob("stuck-*")])
        os.kill(pid, signal.SIGINT)
        assert result() == Ran(130, "", "")


@pytest.mark.slow
@pytest.mark.parametrize("name", AGENTS)
def test_a_thousand_kills_at_random_moments(name):
    """The thousand are shared among the agents."""
    count = -(-1000 // len(AGENTS))
    command = [sys.executable, TESTS / "many_kills.py", name, str(count)]
    ways = json.loads(subprocess.check_output(command, env=environment() | {"OMP_NUM_THREADS": "1"}))
    assert sum(ways.values()) == count and len(ways) == 7
