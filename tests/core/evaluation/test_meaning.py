"""A score means what it says."""

from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Discrete
from gymnasium.vector import SyncVectorEnv

import zoo
from moody_env import Moody
from own_envs import Cue, learner
from support import cli, small
from zoo.envs import episode_limit
from zoo.evaluation import episodes
from zoo_cards import write_card


@pytest.fixture
def short_limits(monkeypatch):
    """A hundredth of the real ones."""
    monkeypatch.setattr(episode_limit, "LONGEST_EPISODE", 1200)
    monkeypatch.setattr(episode_limit, "ENDLESS_EPISODE", 100)
    monkeypatch.setattr(episodes, "PATIENCE", 20)


class Mixed(Moody):
    """By its seed, an episode takes 3 steps, 150 steps, or `last`."""

    def __init__(self, last=3):
        super().__init__()
        self.lengths = [3, 150, last]

    def reset(self, *, seed=None, options=None):
        self.length = self.lengths[(seed or 0) % 3]
        return super().reset(seed=seed)


def test_an_episode_that_ends_by_itself_is_not_cut_at_ten_thousand_steps():
    result = zoo.evaluate(small("ppo", Moody, {"length": 10_050}), 1)
    assert (result.returns, result.cut_episodes) == ([10_050], 0)


def test_long_and_short_episodes_are_all_whole_and_in_order(short_limits):
    agent = small("ppo", Mixed)
    assert zoo.evaluate(agent, 5).returns == [3, 150, 3, 3, 150]
    assert [len(episode) for episode in zoo.rollouts(small("ppo", Mixed), 5)] == [3, 150, 3, 3, 150]


def test_an_endless_episode_is_cut_but_never_below_one_that_has_ended(short_limits):
    result = zoo.evaluate(small("ppo", Mixed, {"last": -1}), 6)
    assert (result.returns, result.cut_episodes, result.cut_at) == ([3, 150, 300] * 2, 2, 300)


@pytest.mark.parametrize("env", [lambda: Moody(length=-1), SyncVectorEnv([lambda: Moody(length=-1)] * 2)])
def test_the_score_of_an_endless_environment_says_that_it_was_cut(env, short_limits, caplog):
    agent = small("ppo", env, steps=512, score_episodes=2)
    write_card(agent.train(out="run").model)
    assert agent.results["mean_reward"] == 100 and caplog.text.count("had not ended after 1,200 steps") == 1
    assert "2 of the episodes did not end, and were cut off after 100 steps" in Path("run/model/README.md").read_text()
    assert [len(episode) for episode in zoo.rollouts(agent, 2)] == [100, 100]


class NextDay(Cue):
    """Each reset moves on, whatever the seed."""

    day = 0

    def reset(self, *, seed=None, options=None):
        self.day += 1
        return super().reset(seed=seed)

    def pay(self, action):
        return self.day


class NextRow(Cue):
    """It reads on in its data, and nothing rewinds it."""

    row = 0

    def pay(self, action):
        self.row += 1
        return self.row


class OwnGenerator(Cue):
    def __init__(self):
        self.generator = np.random.default_rng(0)

    def pay(self, action):
        return self.generator.random()


@pytest.mark.parametrize("env", [NextDay, NextRow, OwnGenerator])
def test_the_episodes_of_a_score_all_differ_even_where_seeds_are_ignored(env):
    loaded = zoo.load(learner(env).save("model"), env=env)
    for agent in (learner(env), loaded):
        assert len(set(zoo.evaluate(agent, 20).returns)) == 20
    assert len({episode.episode_return for episode in zoo.rollouts(loaded, 20)}) == 20


def test_no_score_is_taken_on_a_seed_that_was_cloned():
    agent = learner(Cue, steps=32)
    agent.imitate(zoo.rollouts(learner(Cue), 5) + zoo.rollouts(learner(Cue), 2, seed=42), epochs=1)
    agent.train(out="run")
    tuned = learner(Cue, start_from="run")
    assert agent.results["eval_seed"] == zoo.evaluate(zoo.load("run", env=Cue), 1).seed == tuned.score_seed == 44


class Pennies(gymnasium.Env):
    """Ten steps that look alike, and only a change of action pays. So any greedy policy earns 0."""

    observation_space, action_space = Discrete(1), Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.actions = []
        return 0, {}

    def step(self, action):
        self.actions.append(action)
        return 0, float(len(set(self.actions[-2:])) == 2), len(self.actions) == 10, False, {}


@pytest.mark.parametrize("evaluations", [0, 2])
def test_a_model_samples_where_that_is_clearly_better(evaluations):
    agent = learner(Pennies, evaluations=evaluations, eval_episodes=20, learning_rate=1e-3, steps=512)
    assert agent.train(out="run").mean_reward > 2
    loaded = zoo.load("run", env=Pennies)
    assert zoo.evaluate(loaded, 20).mean_reward > 2 and zoo.evaluate(loaded, 2, deterministic=True).mean_reward == 0
    assert {loaded.act(0) for _ in range(50)} == {0, 1}
    write_card("run/model")
    assert "The actions are sampled" in Path("run/model/README.md").read_text() and "sampled" in cli("info", "run").out


def test_a_model_stays_greedy_where_that_is_as_good():
    agent = learner(Cue, evaluations=2, eval_episodes=20)
    assert agent.train().mean_reward == 4 and not agent.samples


@pytest.mark.parametrize(
    ("name", "env"), [("ppo", "Match"), ("epo", "Everything"), ("sac", "Wander"), ("dqn", "Match")]
)
def test_an_export_samples_if_its_model_does(name, env):
    def varies(**how):
        exported = zoo.export(agent, "policy.onnx", **how)
        arrays = agent.spaces.stack([agent.spaces.observation.sample()] * 200)
        session = onnxruntime.InferenceSession("policy.onnx")
        actions = session.run(None, {key: arrays[key] for key in exported.inputs})
        return all(len(np.unique(part, axis=0)) > 1 for part in actions)

    agent = small(name, env)
    agent.samples = True
    assert varies() and not varies(deterministic=True)


def test_an_export_given_nan_still_obeys_the_mask():
    agent = small("ppo", "Masked")
    zoo.export(agent, "policy.onnx")
    masks = np.eye(agent.spaces.mask_width, dtype=bool)
    observations = np.full((len(masks), *agent.spaces.observation.shape), np.nan, np.float32)
    session = onnxruntime.InferenceSession("policy.onnx")
    (actions,) = session.run(
        None, dict(zip([node.name for node in session.get_inputs()], (observations, masks), strict=True))
    )
    assert actions.tolist() == list(range(len(masks)))
