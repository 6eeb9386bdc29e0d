import json
from pathlib import Path

import gymnasium
import minari
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence

import zoo
from sb3_models import cartpole_zip
from support import AGENTS, cli, small
from toy_envs import Wander
from zoo.evaluation.datasets import read_dataset


@pytest.fixture(autouse=True)
def minari_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


class Thrifty(Wander):
    """It reuses its observation and its info, and some of its info is no array."""

    def observe(self):
        self.seen = getattr(self, "seen", np.zeros(self.observation_space.shape, np.float32))
        self.seen[:] = super().observe()
        return self.seen

    def info(self):
        self.told = getattr(self, "told", {})
        self.told.clear()
        self.told |= {"t": self.t, "handle": self, "name": "é", "nested": {"cue": self.cue}}
        self.told |= {"started": True} if self.t else {}
        return self.told


@pytest.mark.parametrize("name", [*AGENTS, "imported"])
def test_episodes_are_those_of_the_score_and_replay_in_the_environment(name):
    agent = zoo.load(cartpole_zip(), env="CartPole-v1") if name == "imported" else small(name)
    episodes = zoo.rollouts(agent, 3, seed=7, deterministic=False)
    scored = zoo.evaluate(agent, 3, seed=7, deterministic=False)
    assert [episode.episode_return for episode in episodes] == pytest.approx(scored.returns)
    env = agent.make_env()
    for episode in episodes:
        seen = [env.reset(seed=episode.seed)[0]]
        observations, rewards, terminated, truncated, _ = zip(*map(env.step, episode.actions), strict=True)
        assert np.array_equal([*seen, *observations], episode.observations) and len(episode.infos) == len(episode) + 1
        assert np.array_equal(rewards, episode.rewards) and np.array_equal(terminated, episode.terminations)
        assert np.array_equal(np.logical_or(terminated, truncated), episode.terminations | episode.truncations)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_a_vector_environment_gives_the_same_episodes_as_a_single_one(mode):
    vector = gymnasium.vector.SyncVectorEnv([Wander] * 2, autoreset_mode=mode)
    pairs = zip(zoo.rollouts(small("ppo", vector), 5), zoo.rollouts(small("ppo"), 5), strict=True)
    for ours, single in pairs:
        for field in ("observations", "rewards", "terminations", "truncations"):
            assert np.allclose(getattr(ours, field), getattr(single, field))


def test_each_of_several_agents_has_an_episode():
    agent = small("ppo", "pettingzoo:mpe2.simple_spread_v4")
    episodes = zoo.rollouts(agent, 1)
    assert [episode.infos[0]["agent"] for episode in episodes] == ["agent_0", "agent_1", "agent_2"]
    assert np.mean([episode.episode_return for episode in episodes]) == pytest.approx(zoo.evaluate(agent, 1).returns[0])


@pytest.mark.parametrize("env", ["Everything", "Spot", "Masked", "TwoRewards"])
def test_minari_reads_back_exactly_what_was_played(env):
    episodes = zoo.rollouts(small("ppo", env), 2)
    zoo.save_dataset(episodes, "tests/kept-v0")
    dataset = minari.load_dataset("tests/kept-v0")
    assert dataset.total_steps == sum(map(len, episodes)) and dataset.action_space == episodes[0].action_space
    for ours, theirs in zip(episodes, dataset, strict=True):
        for field in ("observations", "actions", "rewards", "terminations", "truncations"):
            assert data_equivalence(getattr(ours, field), getattr(theirs, field), exact=True)


def test_what_an_environment_reuses_is_copied_and_odd_infos_are_named():
    (episode,) = zoo.rollouts(small("ppo", Thrifty), 1)
    steps = list(range(len(episode) + 1))
    assert [info["t"] for info in episode.infos] == steps and len(np.unique(episode.observations, axis=0)) > 1
    with pytest.warns(UserWarning, match=r"left out: \['handle', 'name'\]"):
        folder = zoo.save_dataset([episode], "my demos")
    infos = minari.MinariDataset(folder / "data")[0].infos
    assert infos["t"].tolist() == steps and np.isnan(infos["started"][0]) and infos["started"][1] == 1
    assert len(infos["nested"]["cue"]) == len(steps)


def test_the_command_writes_a_dataset_and_overwrites_nothing():
    words = ["collect", small("ppo", "CartPole-v1").save("model"), "--episodes", 2, "--out", "pole-v0"]
    result = cli(*words, "--json").json
    dataset = minari.load_dataset("pole-v0")
    assert [episode.rewards.sum() for episode in dataset] == result["returns"]
    assert dataset.recover_environment().spec.id == "CartPole-v1"
    assert cli(*words).refused("already exists")


def test_a_missing_damaged_or_code_running_dataset_is_refused():
    with pytest.raises(zoo.UsageError, match="no Minari dataset"):
        read_dataset("absent-v0")
    data = zoo.save_dataset(zoo.rollouts(small("ppo", "CartPole-v1"), 1), "kept") / "data"
    Path(data, "main_data.hdf5").write_bytes(b"cut short")
    with pytest.raises(zoo.UsageError, match="cannot read"):
        read_dataset("kept")
    metadata = json.loads((data / "metadata.json").read_text())
    del metadata["action_space"]
    (data / "metadata.json").write_text(json.dumps(metadata))
    with pytest.raises(zoo.UsageError, match="would run the code"):
        read_dataset("kept")
