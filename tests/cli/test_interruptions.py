import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import zoo
from support import AGENTS, TESTS, are_gone, cli, environment, finish, flags, same_weights, start, toy, wait_until
from toy_envs import CostlyLock
from zoo.training.run_folder import read_metrics


def steps(run="run"):
    return [row["step"] for row in read_metrics(Path(run))]


def run_on_two_ranks(script):
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    command += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", TESTS / script]
    subprocess.run(command, env=environment(), check=True, timeout=240)


def under_way(*more, **settings):
    process = start("train", "epo", toy("Wander"), *flags("epo", steps=10**8, **settings), "--out", "run", *more)
    wait_until(lambda: len(steps()) > 2)
    return process, psutil.Process(process.pid).children(recursive=True)


def assert_resumes():
    total = steps()[-1] + 500
    assert cli("resume", "run", "--steps", total, "--import", "toy_envs", "--json").json["steps"] >= total
    assert steps() == sorted(set(steps()))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_a_run_that_resumes_and_no_worker(number):
    process, workers = under_way(workers=2)
    process.send_signal(number)
    ran = finish(process)
    if number != signal.SIGKILL:
        assert ran.status == 128 + number and "zoo resume run --import toy_envs" in ran.err
        assert zoo.resume("run").history.steps == steps()[-1]
    wait_until(lambda: workers and are_gone(workers))
    assert_resumes()


def test_a_worker_stuck_in_its_environment_ends_with_a_killed_run():
    process = start("train", "ppo", toy("Faulty"), "--env-arg", "fault=hang", *flags("ppo", workers=2, steps=9999))
    wait_until(lambda: len(list(Path().glob("stuck-*"))) == 2)
    workers = psutil.Process(process.pid).children()
    process.kill()
    wait_until(lambda: workers and are_gone(workers), seconds=20)
    finish(process)


@pytest.mark.slow
def test_if_one_process_dies_the_rest_stop_and_the_run_resumes():
    process, ranks = under_way("--processes", 2)
    ranks[-1].kill()
    assert finish(process).status == 1 and are_gone(ranks)
    assert_resumes()


@pytest.mark.slow
def test_two_processes_share_what_their_scouts_find():
    run_on_two_ranks("two_scouting_ranks.py")
    first, second = zoo.load("rank-0"), zoo.load("rank-1")
    assert same_weights(first, second)
    assert zoo.evaluate(first, 1, env=CostlyLock).returns == pytest.approx([1])


@pytest.mark.slow
def test_two_processes_solve_cartpole_and_end_with_identical_weights():
    run_on_two_ranks("two_ranks.py")
    assert all(same_weights(zoo.load(f"{name}-0"), zoo.load(f"{name}-1")) for name in AGENTS)
    for name in ("ppo", "epo"):
        assert Path(f"{name}-0.seed").read_text() != Path(f"{name}-1.seed").read_text()
        assert zoo.load(f"{name}-run").results["mean_reward"] >= 475 and steps(f"{name}-run") == sorted(
            set(steps(f"{name}-run"))
        )


@pytest.mark.slow
def test_ranks_wait_for_a_slow_rank_0_for_longer_than_torch_would():
    Path("impatient.py").write_text("""if True:
        import datetime, time, torch
        from zoo.base.team import Team
        torch.distributed.init_process_group("gloo")
        gloo = torch.distributed.group.WORLD._get_backend(torch.device("cpu"))
        gloo._set_default_timeout(datetime.timedelta(seconds=1))
        team = Team.join(torch.device("cpu"))
        time.sleep(2 if team.is_rank_zero else 0)
        assert team.gather(team.rank) == [0, 1]
        time.sleep(2 if team.is_rank_zero else 0)
        assert team.mean(torch.tensor([float(team.rank)])) == 0.5
    """)
    run_on_two_ranks(Path("impatient.py").resolve())
