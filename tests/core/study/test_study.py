import os
import random
import sqlite3
from pathlib import Path

import numpy as np
import pytest

import zoo
from support import SMALL, cli, finish, flags, same_weights, small, start, toy, wait_until
from zoo.base.seeding import SELECTION_SEED
from zoo.evaluation.scores import Evaluation
from zoo.registry import Between
from zoo.study import members, pbt
from zoo.study.compare import interquartile_mean
from zoo.study.groups import group_runs
from zoo.study.pbt import takeovers, varied
from zoo.study.plot import band
from zoo.testing.probes import Match


def test_the_interquartile_mean_ignores_the_extremes():
    assert interquartile_mean(np.array([1e9, 3, 1, -1e9, 2, 6, -5, 50])) == 3


def test_a_band_counts_each_run_only_where_it_has_data():
    _, (low, middle, high) = band([np.array([[0.0, 0], [10, 0]]), np.array([[0.0, 4], [5, 4]])])
    assert [(low[0], middle[0], high[0]), high[-1]] == [(0, 2, 4), 0]


@pytest.mark.slow
def test_seeds_are_trained_plotted_and_compared():
    result = cli("train", "ppo", toy("Wander"), *flags("ppo"), "--seeds", "1-2", "--out", "a", "--json").json
    assert [run["seed"] for run in result["runs"]] == [1, 2]
    small("ppo", clip=0.5).train(out="b")
    groups = {group["name"]: group for group in cli("compare", "a", "b", "--json").json["groups"]}
    assert groups["ppo clip=0.2"]["scores"] == [run["mean_reward"] for run in result["runs"]]
    assert groups["ppo clip=0.5"]["interval"] is None
    assert cli("plot", "a", "b", "--x", "seconds", "--out", "curves.svg").status == 0
    assert "median and range of 2" in Path("curves.svg").read_text()
    assert cli("plot", "b", "--metric", "kll", "--out", "x.png").refused("Did you mean kl")


def test_a_long_name_is_wrapped_to_fit_the_plot():
    small("ppo").train(out="a")
    small("ppo", clip=0.5, gae_lambda=0.125, learning_rate=0.00436).train(out="b")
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


def test_the_worst_member_continues_from_the_best_and_the_best_wins(monkeypatch):
    scores = iter([5, 9, 1, 2, 3, 4, 7, 8, 6])  # Three rounds.
    starts, ends, rates = [], [], []
    agent_of = members.Trainer.agent_of

    def scripted_evaluation(agent, *args, **kwargs):
        ends.append(agent.weights())
        rates.append(agent.settings.learning_rate)
        return Evaluation([next(scores)] * 2, [1, 1], {}, 0)

    def watched(trainer, member):
        agent = agent_of(trainer, member)
        starts.append(agent.weights())
        return agent

    monkeypatch.setattr(members, "evaluate", scripted_evaluation)
    monkeypatch.setattr(members.Trainer, "agent_of", watched)
    winner = pbt.train_population("ppo", toy("Wander"), SMALL["ppo"] | {"steps": 768}, members=3, rounds=3, processes=1)

    sources = [[index for index, end in enumerate(ends) if same_weights(start, end)] for start in starts[3:]]
    assert sources == [[0], [1], [1], [5], [4], [5], [7]]
    assert (winner.value, winner.takeovers, winner.agent.history.steps) == (8, 2, 768)
    assert len(set(rates[:3])) == 3
    assert winner.settings["learning_rate"] == winner.agent.settings.learning_rate == rates[7]


@pytest.mark.slow
def test_members_train_in_several_processes_with_the_same_result():
    def noting_its_process():
        Path(f"process-{os.getpid()}").touch()
        return Match()

    settings = SMALL["ppo"] | {"steps": 1500, "learning_rate": 0.02}
    alone, spread = (
        pbt.train_population("ppo", noting_its_process, settings, members=3, rounds=2, processes=count)
        for count in (1, 2)
    )
    assert same_weights(alone.agent, spread.agent) and spread.value > 0.9
    assert len(list(Path().glob("process-*"))) == 2


def test_population_based_training_gives_a_model_and_settings():
    result = cli(
        "tune", "ppo", toy("Wander"), *flags("ppo"), "--pbt", "--members", 2, "--rounds", 2, "--processes", 1, "--json"
    ).json
    model = zoo.load(result["model"])
    assert zoo.evaluate(model, 4, seed=SELECTION_SEED).mean_reward == pytest.approx(result["value"])
    assert zoo.make("ppo", toy("Wander"), config=result["config"]).settings == model.settings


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
