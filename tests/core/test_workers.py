"""A worker neither hangs its parent nor outlives it, and gets the time to close."""

import os
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest

import zoo
from moody_env import Tenant
from support import are_gone, environment, small, wait_until
from zoo.base import workers
from zoo.base.workers import Patience, Worker
from zoo.envs.backends.choose import open_batch

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="It forks, and sends POSIX signals.")


def started(patience=workers.TO_SAVE_A_RUN):
    worker = Worker("The worker", Tenant, {}, patience)
    worker.answer()
    return closing(worker)


def call(worker, *request):
    worker.ask(*request)
    return worker.answer()


def closed():
    return len([*Path().glob("closed-*")])


def test_a_worker_answers_the_latest_call_and_reports_errors():
    with started() as worker:
        worker.ask("evaluate", "1")
        assert call(worker, "evaluate", "bytes(1 << 20)") == bytes(1 << 20)
        with pytest.raises(zoo.ZooError, match="ZeroDivisionError"):
            call(worker, "evaluate", "1 / 0")
        call(worker, "evaluate", "signal.raise_signal(signal.SIGTERM)")  # A scheduler signals every process.
        assert call(worker, "evaluate", "2") == 2
    assert worker.process.returncode == 0 and closed() == 3


@needs_fork
@pytest.mark.parametrize("kind", ["python", "native", "own session"])
def test_a_dead_worker_is_noticed_and_its_forked_simulator_is_killed(kind):
    with started() as worker:
        simulator = psutil.Process(call(worker, "fork_simulator", kind))
        worker.process.kill()
        with pytest.raises(zoo.ZooError, match="The worker died with signal SIGKILL"):
            call(worker, "evaluate", "1")
        wait_until(lambda: are_gone([simulator]), seconds=10)


@needs_fork
def test_a_busy_worker_that_misses_its_signal_still_closes():
    steps = [
        "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])",
        "Path('waiting').touch()",
        "signal.sigwait([signal.SIGTERM])",  # Takes the first signal away from the handler.
        "signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])",
        "time.sleep(600)",
    ]
    with started() as worker:
        worker.ask("evaluate", ", ".join(steps))
        wait_until(Path("waiting").exists, seconds=10)
    assert closed() == 3


@pytest.mark.parametrize("state", ["suspended", pytest.param("busy", marks=needs_fork)])
def test_a_worker_that_does_not_answer_still_closes(state):
    with started() as worker:
        if state == "suspended":
            psutil.Process(worker.process.pid).suspend()
        worker.ask("evaluate", "time.sleep(600)" if state == "busy" else "1")
    assert closed() == 3


def test_the_time_to_close_counts_for_each_thing(monkeypatch):
    monkeypatch.setattr(workers, "CLOSING_SECONDS", 1.0)
    with started() as worker:
        call(worker, "evaluate", "setattr(self, 'closing_seconds', 0.4)")
    assert closed() == 3


@needs_fork
def test_a_worker_that_has_to_be_killed_is_reported():
    with pytest.warns(UserWarning, match="did not stop in time"), started(Patience(0, 0.2)) as worker:
        worker.ask("evaluate", "Moody().defy()")
        wait_until(lambda: [*Path().glob("stuck-*")])
    assert worker.process.returncode == -signal.SIGKILL


@needs_fork
@pytest.mark.parametrize(("mood", "closes"), [("hang", 3), ("deadlock", 0)])
def test_a_busy_worker_and_its_simulator_end_with_a_killed_parent(mood, closes):
    code = f"""if True:
        from moody_env import Tenant
        from zoo.base.workers import Patience, Worker
        worker = Worker("", Tenant, {{}}, Patience(0, {20 if closes else 0.1}))
        worker.ask("evaluate", "Moody(simulator=True).{mood}()")
        worker.answer()
    """
    parent = psutil.Popen([sys.executable, "-c", code], env=environment())
    wait_until(lambda: [*Path().glob("stuck-*")])
    family = parent.children(recursive=True)
    parent.kill()
    parent.wait()
    wait_until(lambda: are_gone(family), seconds=10)
    assert len(family) == 2 and closed() == closes


def test_a_worker_left_open_is_closed_at_exit_and_never_runs_the_script():
    Path("script.py").write_text("""if True:
        import weakref
        from moody_env import Tenant
        from zoo.base.workers import Worker
        print("run")
        worker = Worker("", Tenant, {})
        weakref.finalize(worker, worker.close)
        worker.answer()
    """)
    assert subprocess.check_output([sys.executable, "script.py"], env=environment()).split() == [b"run"]
    assert closed() == 3


def test_every_environment_of_a_batch_gets_to_close_and_no_worker_imports_torch():
    agent = small("ppo", "moody_env:Moody", {"mood": "linger", "after": 10**6, "where": "worker"})
    with closing(open_batch(agent.task, agent.env_spec, 4, "gymnasium", 2)) as batch:
        assert batch.call("has_imported", ["torch"], {}) == [True, True, False, False]
    assert closed() == 2
