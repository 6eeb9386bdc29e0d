import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from support import AGENTS, cli, environment, finish, flags, small, start, toy
from zoo.training.run_folder import read_metrics

TRAIN = ["train", "ppo", "CartPole-v1", *flags("ppo")]


def test_from_training_to_a_video_in_a_folder_with_spaces_and_accents():
    trained = cli("train", "epo", "CartPole-v1", *flags("epo"), "--out", "mon été")
    assert "step 512/512" in trained.err and "\x1b" not in trained.err and trained.out.startswith("Score: ")
    _, *words = shlex.split(trained.out.splitlines()[-1].removeprefix("Next: "))
    assert words == ["enjoy", "mon été"]
    assert cli(*words, "--episodes", 1, "--json").json["video"] == "epo-CartPole-v1.mp4"
    assert cli("record", "mon été", "--out", "a.gif", "--gene", 2).status == 0 and Path("a.gif").exists()
    described = cli("info", "mon été", "--json").json
    scored = cli("eval", "mon été", "--episodes", "4e0", "--json").json
    assert scored["mean_reward"] == described["mean_reward"] and len(scored["returns"]) == scored["episodes"] == 4
    ranked = [row["mean_reward"] for row in cli("eval", "mon été", "--population", "--json").json["population"]]
    assert len(ranked) == 8 and ranked == sorted(ranked, reverse=True)
    assert {"step", "seconds", "episode_return", "generation", "fitness"} <= next(read_metrics(Path("mon été"))).keys()


def test_json_is_alone_on_stdout_even_if_the_environment_prints_in_workers():
    ran = cli("train", "ppo", toy("Match"), "--env-arg", "chatty=yes", *flags("ppo", workers=2), "--json")
    assert {"run", "model", "steps", "seconds", "mean_reward", "std_reward"} <= ran.json.keys()
    assert ran.json["run"] == "runs/ppo-toy_envs-toy-Match-v0-1" and "a word from the environment" in ran.err


def test_two_words_name_the_newest_finished_run_else_the_pretrained_model():
    assert "the pretrained ppo model" in cli("info", "ppo", "CartPole-v1").err
    cli(*TRAIN)
    newest = cli(*TRAIN, "--from", "ppo CartPole-v1", "--json").json["run"]
    assert newest in cli("info", "ppo", "CartPole-v1").err
    assert cli("info", "ppo", "CartPole-v1", "--pretrained", "--json").json["mean_reward"] == 500


def test_resume_takes_a_new_total():
    small("ppo", "CartPole-v1").train(out="run")
    assert "has finished" in cli("resume", "run").err
    assert cli("resume", "run", "--steps", "1k", "--json").json["steps"] == 1000
    assert cli("resume", "run", "--steps", 10).refused("larger total")
    assert cli(*TRAIN, "--out", "run").refused("already holds a run")


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        ("train ppo LunarLander-v2", "Use LunarLander-v3"), ("train ppo lunarlander-v3", "Did you mean LunarLander-v3"),
        ("train ppo CartPloe-v1", "Did you mean CartPole-v1"), ("train pop CartPole-v1", "Installed: "),
        ("train ppo nowhere:Thing-v0", "Cannot import"), ("train ppo CartPole-v1 --set gama=1", "Did you mean gamma"),
        ("train ppo CartPole-v1 --steps 0", "at least 1"), ("train ppo CartPole-v1 --env-arg x=1", "its arguments"),
        ("train ppo CartPole-v1 --wrapper a:b", "MODULE:NAME"), ("train ppo CartPole-v1 --seeds 5-1", "as in 1-5"),
        ("train ppo CartPole-v1 --track mlflow", "tensorboard or wandb"), ("eval runs/typo", "no folder"),
        ("train ppo pettingzoo:mpe2.simple_spread_v1", "Did you mean pettingzoo:mpe2.simple_spread_v"),
        ("train ppo CartPole-v1 --seeds 1-2 --set advantage=episode_return", "collection=episodes"),
        ("train ppo CartPloe-v1 --processes 2", "Did you mean"),
        ("train ppo toy_envs:toy/Match-v0 --video-every 1k", "cannot be drawn"),
        ("eval ppo CartPole-v1 --episodes 2M", "at most 1,000,000"),
        ("eval ppo", "Name the environment"), ("resume .", "not a run"), ("record ppo CartPole-v1 --out a.avi", ".mp4"),
    ],
)  # fmt: skip
def test_a_mistake_gets_one_line_with_its_remedy_and_leaves_nothing_behind(words, remedy):
    assert cli(*words.split()).refused(remedy)
    assert not list(Path().glob("runs/*"))


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_cuda_without_a_gpu():
    assert cli(*TRAIN, "--device", "cuda").refused("--device cpu")


def test_a_missing_extra_names_the_install_line():
    Path("ale_py.py").write_text("raise ImportError")
    assert finish(start("train", "ppo", "ALE/Pong-v5")).refused('pip install ".[atari]"')


def test_a_failure_exits_1_and_debug_shows_where():
    words = ["train", "ppo", toy("Faulty"), "--env-arg", "fault=raise", *flags("ppo", steps=5000)]
    ran = cli(*words)
    assert ran.refused("the motor fell off", status=1) and "zoo resume" in ran.err
    assert "toy_envs.py" in cli(*words, "--debug").err


@pytest.mark.parametrize("words", ["--help", "list", "settings epo LunarLander-v3", "info ppo CartPole-v1"])
def test_browsing_does_not_import_torch(words):
    ran = finish(start(*words.split(), PYTHONPROFILEIMPORTTIME="1"))
    assert ran.status == 0 and " typer" in ran.err and " torch" not in ran.err


def test_list_and_settings_as_json():
    listed = cli("list", "--json").json
    assert listed["agents"] == AGENTS
    assert all({"agent", "env", "path", "mean_reward", "std_reward"} <= row.keys() for row in listed["pretrained"])
    extras = {row["env"]: row["extra"] for row in listed["pretrained"]}
    assert (extras["Hopper-v5"], extras["CartPole-v1"]) == ("mujoco", None)
    assert cli("settings", "epo", "--json").json["population"] >= 8


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_a_terminal_gets_the_live_display(encoding):
    screen, terminal = pytest.importorskip("pty", exc_type=ImportError).openpty()
    variables = environment() | {"TERM": "xterm", "PYTHONIOENCODING": encoding}
    command = [sys.executable, "-m", "zoo_cli", "train", "epo", "CartPole-v1", *flags("epo")]
    process, shown = subprocess.Popen(command, stdout=terminal, stderr=terminal, env=variables), b""
    os.close(terminal)
    while b"Next" not in shown:
        shown += os.read(screen, 4096)
    assert process.wait() == 0 and all(word in shown for word in (b"fitness", b"steps/s", b"left"))
    assert shown.isascii() == (encoding == "ascii")
