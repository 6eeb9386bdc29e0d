import random
import sqlite3
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import zoo
from support import cli, finish, flags, small, start, toy, wait_until
from zoo.evaluation.scores import Evaluation
from zoo.registry import Between
from zoo.study.compare import bootstrap_interval, interquartile_mean
from zoo.study.groups import group_runs
from zoo.study.pbt import takeovers, varied
from zoo.study.plot import band


def test_the_interquartile_mean_ignores_the_extremes():
    assert interquartile_mean(np.array([1e9, 3, 1, -1e9, 2, 6, -5, 50])) == 3


@given(st.lists(st.floats(-1e3, 1e3), min_size=2, max_size=8))
def test_an_interval_lies_within_the_scores(scores):
    low, high = bootstrap_interval(scores)
    assert min(scores) - 1e-6 <= low <= high <= max(scores) + 1e-6


def test_a_band_counts_each_run_only_where_it_has_data():
    _, (low, middle, high) = band([np.array([[0.0, 0], [10, 0]]), np.array([[0.0, 4], [5, 4]])])
    assert [(low[0], middle[0], high[0]), high[-1]] == [(0, 2, 4), 0]


def test_seeds_are_trained_plotted_and_compared():
    result = cli("train", "ppo", toy("Wander"), *flags("ppo"), "--seeds", "1-2", "--out", "a", "--json").json
    assert [run["seed"] for run in result["runs"]] == [1, 2]
    small("ppo", gamma=0.5).train(out="b")
    groups = {group["name"]: group for group in cli("compare", "a", "b", "--json").json["groups"]}
    assert groups["ppo gamma=0.99"]["scores"] == [run["mean_reward"] for run in result["runs"]]
    assert groups["ppo gamma=0.5"]["interval"] is None
    assert cli("plot", "a", "b", "--x", "seconds", "--out", "curves.svg").status == 0
    assert "median and range of 2" in Path("curves.svg").read_text()
    assert cli("plot", "b", "--metric", "kll", "--out", "x.png").refused("Did you mean kl")


def test_a_long_name_is_wrapped_to_fit_the_plot():
    small("ppo").train(out="a")
    small("ppo", gamma=0.5, gae_lambda=0.125, learning_rate=0.00436).train(out="b")
    assert cli("plot", "a", "b", "--out", "curves.svg").status == 0
    lines = [line for line in Path("curves.svg").read_text().splitlines() if "<!--" in line]
    assert all(any(word in line for line in lines) for word in ("gae_lambda=0.125", "learning_rate=0.00436"))
    assert not any("gae_lambda" in line and "learning_rate" in line for line in lines)


def test_runs_at_any_depth_are_found_and_only_seeds_are_pooled():
    for seed in (1, 2):
        small("ppo", seed=seed).train(out=f"runs/group/seed-{seed}")
    small("ppo").train(stop_at=99, out="runs/target")
    small("ppo").train(700, out="runs/longer")
    assert sorted(len(group.runs) for group in group_runs(["runs"])) == [1, 1, 2]


def test_with_several_seeds_a_mistake_is_told_once_and_stdout_is_only_json():
    words = ["train", "ppo", toy("Match"), "--env-arg", "chatty=true", *flags("ppo"), "--seeds", "1", "--json"]
    assert cli(*words, "--device", "abacus").refused("abacus") and not Path("runs").exists()
    assert len(cli(*words).json["runs"]) == 1


@pytest.mark.slow
def test_two_tuners_share_a_storage_and_a_killed_one_resumes():
    def trials(state):
        try:  # Not read-only: a killed writer may leave a journal to roll back.
            with sqlite3.connect("file:study.db?mode=rw", uri=True) as database:
                return database.execute("select count(*) from trials where state = ?", [state]).fetchone()[0]
        except sqlite3.Error:
            return 0

    words = ["tune", "ppo", toy("Wander"), *flags("ppo"), "--storage", "sqlite:///study.db", "--seeds", 1, "--json"]
    doomed = start(*words, "--trials", 10_000)
    wait_until(lambda: trials("COMPLETE") >= 2)
    beside = cli(*words, "--trials", 30).json
    doomed.kill()
    finish(doomed)
    before = trials("COMPLETE") + trials("PRUNED")
    after = cli(*words, "--trials", before + 2).json
    assert after["trials"] == before + 2 and after["value"] >= beside["value"] and trials("PRUNED")
    tuned = zoo.make("ppo", toy("Wander"), config=after["config"])
    assert tuned.settings.learning_rate == after["settings"]["learning_rate"]


def test_only_a_clearly_worse_member_is_taken_over():
    def members(noise):
        return [Evaluation([score - noise, score + noise], [1, 1], {}, 0) for score in range(8)]

    assert takeovers(members(0.1), random.Random(0)) in ([(0, 6)], [(0, 7)])
    assert takeovers(members(9), random.Random(0)) == []


def test_variation_scales_the_horizon_of_gamma():
    space, rng = {"gamma": (0.5, 0.9999), "rate": Between(1, 100)}, random.Random(0)
    draws = [varied({"gamma": 0.99, "rate": 10}, space, rng, 0.15) for _ in range(2000)]
    assert np.mean([draw["rate"] != 10 for draw in draws]) == pytest.approx(0.15, abs=0.03)
    assert 0.985 <= min(draw["gamma"] for draw in draws) < 0.99 < max(draw["gamma"] for draw in draws) < 0.9934


def test_population_based_training_gives_a_model_and_settings():
    settings = flags("ppo", steps=1500, eval_episodes=40)
    result = cli("tune", "ppo", toy("Match"), *settings, "--pbt", "--members", 4, "--rounds", 6, "--json").json
    assert result["value"] == zoo.load(result["model"]).results["mean_reward"] == 1


def test_tensorboard_gets_metrics_and_videos():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    ran = cli(
        "train", "epo", toy("Wander"), *flags("epo"), "--out", "run", "--track", "tensorboard", "--video-every", 256
    )
    assert ran.status == 0, ran.err
    events = EventAccumulator("run/tensorboard").Reload()
    assert events.Scalars("episode_return")[-1].step == 512 and "fitness/7" in events.Tags()["scalars"]
    assert len(events.Images("video")) == len(list(Path("run/videos").iterdir())) == 2


def test_wandb_gets_metrics_and_videos_offline():
    ran = cli("train", "ppo", toy("Wander"), *flags("ppo"), "--out", "run", "--track", "wandb", "--video-every", 256)
    assert ran.status == 0, ran.err
    (log,) = Path("run/wandb").glob("offline-run-*/*.wandb")
    assert b"episode_return" in log.read_bytes() and list(log.parent.glob("files/media/videos/*.mp4"))
