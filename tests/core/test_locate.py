"""A task's name alone finds its best model."""

import gymnasium
import pytest

import zoo
from support import cli, small, toy
from zoo.locate import locate, pretrained_models

FAMILIES = tuple(f"gymnasium.envs.{name}" for name in ("classic_control", "toy_text", "box2d", "mujoco"))
GAMES = [f"MinAtar/{name}-v1" for name in ("Asterix", "Breakout", "Freeway", "Seaquest", "SpaceInvaders")]


def test_every_current_task_of_gymnasium_and_minatar_has_a_model():
    specs = [spec for spec in gymnasium.registry.values() if str(spec.entry_point).startswith(FAMILIES)]
    own = [spec for spec in specs if spec.namespace is None]
    latest = {spec.name: spec.id for spec in sorted(own, key=lambda spec: spec.version or 0)}
    assert len(latest) > 20 and {*latest.values(), *GAMES} <= {model.env for model in pretrained_models()}


def test_a_task_alone_takes_the_best_model_of_any_agent():
    scores = [model.results["mean_reward"] for model in pretrained_models() if model.env == "LunarLander-v3"]
    assert len(scores) > 2 and locate("LunarLander").folder.results["mean_reward"] == max(scores)
    assert [locate(name).folder.variant for name in ("Pendulum-v1", "Pendulum-v1+video")] == ["", "+video"]
    assert cli("eval", "Taxi", "--episodes", 9, "--json").json["mean_reward"] > 3
    with pytest.raises(zoo.UsageError, match="Did you mean Hopper-v5"):
        locate("Hopper-v4")


def test_ones_own_runs_compete_by_their_scores():
    for name, rate in (("good", 0.03), ("poor", 0)):
        small("ppo", "Match", learning_rate=rate, steps=1500, score_episodes=50, seed=1).train(out=f"runs/{name}")
    env = zoo.load("runs/good", env=toy("Match")).setup.environment["env"]
    assert locate(env).folder.path.parent.name == "good"
