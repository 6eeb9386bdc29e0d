"""The seeds of one command differ in nothing else, and stop and resume as a whole."""

import json
import os
import shutil
import signal
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import zoo
from support import SMALL, cli, flags, forked, same_weights, small, toy, trained, wait_until
from zoo.locate import locate
from zoo.training.run_folder import read_metrics, read_state
from zoo_cli import seeds
from zoo_cli.jobs import Job, Session

SECRET = "hunter2/a+key"
SOURCE = """
from pathlib import Path
from moody_env import Moody

class Keyed(Moody):
    def __init__(self, api_key="", prices="", log=""):
        super().__init__()
        if log:
            Path(log).write_text(Path(log).read_text() + "opened")
"""


@pytest.fixture
def job(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setenv("ZOO_PARALLEL_RUNS", "1000")  # One core, so that seeds take turns.
    Path("keyed.py").write_text(SOURCE)
    Path("prices.csv").write_text("1")
    Path("steps.log").touch()
    yield Job(
        agent="ppo", env="keyed.py:Keyed", settings=SMALL["ppo"], wrappers=(), imports=(), device="cpu", backend="auto",
        env_args={"api_key": SECRET, "prices": "prices.csv", "log": "steps.log"}, demos=None, session=Session(),
    )  # fmt: skip
    sys.modules.pop("keyed", None)


@pytest.mark.parametrize(("file", "named"), [("keyed.py", "code"), ("prices.csv", "environment reads")])
def test_a_task_that_was_edited_is_refused(job, file, named):
    pinned, _ = job.pinned()
    assert replace(pinned, seed=5).make_agent().seed == 5
    Path(file).write_text(Path(file).read_text() + "\nKeyed.gravity = 3")
    del sys.modules["keyed"]  # Each seed is a new process.
    with pytest.raises(zoo.UsageError, match=f"{named} has changed"):
        pinned.make_agent()


def test_a_saved_job_holds_no_secret_and_takes_only_the_same_arguments(job):
    pinned, agent = job.pinned()
    saved = json.dumps(pinned.to_json(agent))

    def restored(**changes):
        return Job.from_json(json.loads(saved), None, Session(), ["keyed.py"], job.env_args | changes, None, None)

    assert "hunter2" not in saved and "prices.csv" not in saved
    assert same_weights(restored().make_agent(), agent)
    with pytest.raises(zoo.UsageError, match="argument of the environment has changed"):
        restored(api_key="another/key").make_agent()


def test_the_starting_model_is_kept_when_the_original_goes(job):
    original = trained("ppo", "CartPole-v1")  # On a user's task, the statistics of returns would start afresh.
    original.save("original")
    pinned, _ = replace(job, env="CartPole-v1", env_args={}, start_from=locate("original")).pinned()
    kept = pinned.with_own_start(Path("start"))
    shutil.rmtree("original")
    assert same_weights(kept.make_agent(), original)


def test_seeds_that_take_turns_share_the_minutes(monkeypatch):
    monkeypatch.setattr(seeds, "cores", lambda: 2)
    monkeypatch.setattr(seeds.time, "time", lambda: 60)
    assert seeds._share_of_minutes(10, seeds=5, started=0) == 3


def test_a_tilde_is_the_home_folder(monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(Path("home").resolve()))
    small("ppo").save("home/first model")
    Path("home/settings.toml").write_text("clip = 0.125")
    paths = ["--out", "~/run", "--config", "~/settings.toml", "--from", "~/first model"]
    assert cli("train", "ppo", toy("Wander"), *flags("ppo"), *paths).status == 0
    assert cli("resume", "~/run", "--import", "toy_envs").status == 0
    assert zoo.load("home/run").settings.clip == 0.125 and not Path("~").exists()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="It sends a POSIX signal.")
def test_interrupted_seeds_continue_as_a_whole_and_as_they_began(job):
    trained("ppo", "moody_env:Moody").save("original")
    Path("settings.toml").write_text("clip = 0.125")
    key = ["--env-arg", f"api_key={SECRET}"]
    words = ["train", "ppo", "keyed.py:Keyed", *key, *flags("ppo", steps=15_000), "--config", "settings.toml"]
    with forked(*words, "--from", "original", "--seeds", "1-3", "--out", "all") as (pid, result):
        wait_until(lambda: [*read_metrics(Path("all/seed-1"))])
        Path("settings.toml").write_text("clip = 0.5")
        shutil.rmtree("original")
        wait_until(lambda: [*read_metrics(Path("all/seed-2"))])
        os.kill(pid, signal.SIGINT)
        ran = result()
    assert ran.status == 130 and "zoo resume all --import keyed.py --env-arg api_key=..." in ran.err
    assert not read_state(Path("all/seed-2"))["state"]["history"]["finished"] and not Path("all/seed-3").exists()
    first = Path("all/seed-1/state/state.json").stat().st_mtime_ns

    assert cli(*words, "--seeds", "4", "--out", "all").refused("unfinished seeds")
    assert cli("resume", "all", *key).refused("--import keyed")
    runs = cli("resume", "all", "--import", "keyed.py", *key, "--json").json["runs"]
    assert [(run["seed"], run["steps"] >= 15_000) for run in runs] == [(1, True), (2, True), (3, True)]
    assert Path("all/seed-1/state/state.json").stat().st_mtime_ns == first
    assert [group["seeds"] for group in cli("compare", "all", "--json").json["groups"]] == [[1, 2, 3]]
    assert zoo.load("all/seed-3").settings.clip == 0.125
    assert not any(b"hunter2" in path.read_bytes() for path in Path("all").rglob("*") if path.is_file())
