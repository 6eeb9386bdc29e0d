"""Tables, tensors, empty parts, wide bounds and demonstrations, as users bring them."""

import json
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector import SyncVectorEnv

import zoo
from own_envs import Cue, learner, score, showing
from zoo.base.parsing import read_settings_file
from zoo.envs.backends.buffers import numbers_in
from zoo.envs.backends.vector import decode_tensor
from zoo.spaces.actions import ActionDecoder
from zoo.spaces.spaces import Spaces

pytestmark = pytest.mark.filterwarnings("error::UserWarning:zoo.errors")


@pytest.fixture
def pd():
    return pytest.importorskip("pandas")


def acting_in(space):
    return type("Acting", (Cue,), {"action_space": space, "pay": lambda *_: 0.0})


class NoPassengers(Cue):
    observation_space = Dict(passengers=Box(0, 1, (0, 3)), sign=Box(0, 1, (2,)))
    action_space = Dict(fares=Box(0, 1, (0,)), turn=Discrete(2))

    def show(self):
        return {"passengers": np.zeros((0, 3), np.float32), "sign": super().show()}

    def pay(self, action):
        assert self.action_space.contains(action)
        return super().pay(action["turn"])


def test_empty_parts_are_learned_saved_kept_and_exported():
    agent = learner(NoPassengers)
    agent.train()
    loaded = zoo.load(agent.save("model"), env=NoPassengers)
    (episode,) = zoo.rollouts(loaded, 1)
    assert episode.episode_return == 4 and episode.observations["passengers"].shape == (5, 0, 3)
    assert loaded.act_batch(episode.observations)["fares"].shape == (5, 0)
    assert zoo.evaluate(loaded, 2, env=SyncVectorEnv([NoPassengers] * 2)).returns == [4, 4]
    assert zoo.export(loaded, "model.onnx").outputs == ["action/turn"]


def test_rows_of_a_mixed_table_are_observations(pd):
    table = pd.DataFrame({"day": ["Mon", "Tue"], "open": [False, True], "price": [Decimal(1), Decimal(0)]})
    assert score(showing(Box(0, 1, (2,)), lambda env: table.iloc[env.bit, 1:]), workers=1) == 4


@pytest.mark.parametrize("dtype", ["float64", "Float64", object])
def test_tables_are_batches_whatever_their_labels(pd, dtype):
    numbers = np.random.default_rng(0).random((3, 2))
    table = pd.DataFrame(numbers, index=[7, 5, 9], columns=["x", "y"]).astype(dtype)
    masks = pd.DataFrame([[True, False], [False, True], [True, False]], index=table.index, dtype="boolean")
    agent = learner(type("Masked", (Cue,), {"action_masks": lambda self: [True, True]}))
    assert agent.act_batch(table, table["x"], masks).tolist() == [0, 1, 0]
    assert agent.act(table.loc[5], mask=masks.loc[5]) == 1
    seen = agent.inspect(table, mask=masks)
    assert np.allclose(seen.value, agent.inspect(numbers, mask=[1, 1]).value)
    assert seen.probabilities[:, 1].tolist() == [0, 1, 0]


def test_a_table_is_a_demonstration(pd):
    log = pd.DataFrame({"x": [0.0, 1.0], "y": [1.0, 0.0], "move": [1, 0], "pay": 1.0}, index=[8, 3]).convert_dtypes()
    agent = learner(Cue)
    episode = {"observations": log[["x", "y"]], "actions": log["move"], "rewards": log["pay"]}
    agent.imitate([episode], epochs=3000, learning_rate=0.02)
    assert agent.inspect(np.float32([[0, 1], [1, 0]])).probabilities[[0, 1], [1, 0]].min() > 0.7


def test_missing_values_and_text_in_a_table_are_refused(pd):
    agent = learner(Cue)
    for row in (pd.Series([1, None], dtype="Int64"), pd.Series([1, pd.NA]), pd.Series([1, "0.5"])):
        with pytest.raises(zoo.ZooError, match=r"non-finite|not an array of numbers"):
            agent.act(row)


def test_arrays_and_tensors_with_no_axes_are_numbers_in_an_info():
    info = {"won": np.array(True), "gap": torch.tensor(0.5), "name": np.str_("3"), "path": np.zeros(1)}
    assert numbers_in(info) == {"won": 1, "gap": 0.5}


@pytest.mark.parametrize(
    ("space", "wanted"),
    [
        (Box(0, 8e9, (1,)), [0, 4e9, 6e9]),
        (Box(1e12, 1e12 + 4, (1,), np.float64), [1e12, 1e12 + 2, 1e12 + 3]),
        (Box(1, 4 * 10**9 + 1, (1,), np.int64), [1, 2 * 10**9 + 1, 3 * 10**9 + 1]),
        (Box(np.finfo(np.float32).min, np.finfo(np.float32).max, (1,)), [-1, 0, 0.5]),
    ],
    ids=["money", "far from zero", "whole", "a float's limits"],
)
def test_actions_are_rescaled_to_any_real_bounds(space, wanted):
    decoder = ActionDecoder(Spaces(Discrete(2), space))
    rows = np.float32([[-1], [0], [0.5]])
    assert decoder.batched(rows)[:, 0].tolist() == wanted
    assert decode_tensor(decoder.parts[0], torch.from_numpy(rows))[:, 0].tolist() == wanted


def test_the_greatest_integer_does_not_overflow():
    (action,) = ActionDecoder(Spaces(Discrete(2), Box(0, 2**63 - 1, (1,), np.int64))).each(np.float32([[1]]))
    assert action > 2**62


def test_a_model_saved_before_wide_bounds_were_rescaled_acts_as_it_did():
    wide = acting_in(Box(-1e7, 3e7, (1,)))
    config_path = learner(wide).save("model") / "config.json"
    assert zoo.load("model").act([0, 1]) == pytest.approx(1e7, rel=0.2)
    config = json.loads(config_path.read_text())
    del config["spaces"]["widest_range"]
    config_path.write_text(json.dumps(config))
    old = zoo.load(zoo.load("model").save("again"), env=wide)
    assert abs(old.act([0, 1])) < 1 and abs(zoo.rollouts(old, 1)[0].actions).max() < 1
    assert learner(wide, "sac").act([0, 1]) > 1e3


@pytest.mark.parametrize("action_repeat", [1, 2])
@pytest.mark.parametrize(("usual", "odd"), [(0.0, [1.0, 2.0]), ([1.0, 2.0], -1.0)])
def test_a_reward_that_changes_shape_is_refused(usual, odd, action_repeat):
    def pay(env, action):
        env.calls = getattr(env, "calls", 0) + 1
        return odd if env.calls == 40 else usual

    with pytest.raises(zoo.UsageError, match="reward of size"):
        score(type("Changing", (Cue,), {"pay": pay}), action_repeat=action_repeat)


def demonstration(actions, observation=(0, 1)):
    return {"observations": np.tile(observation, (len(actions), 1)), "actions": np.reshape(actions, (-1, 1))}


NOISE = np.random.default_rng(0).normal(size=500)


@pytest.mark.parametrize(
    ("space", "episode", "words"),
    [
        (Box(-1, 1, (1,)), demonstration(30 * np.sin(NOISE)), "demonstrated action runs from -30 to 30"),
        (Box(50, 250, (1,)), demonstration(np.sin(NOISE)), "demonstrated action"),
        (Box(-1, 1, (1,)), demonstration([0, 0], (0, 255)), "demonstrated observation at index 1"),
    ],
    ids=["degrees", "normalised", "observations"],
)
def test_demonstrations_in_other_units_are_refused(space, episode, words):
    with pytest.raises(zoo.UsageError, match=words):
        learner(acting_in(space)).imitate([episode], epochs=1)


@pytest.mark.parametrize("actions", [1.1 * np.sign(NOISE), 1 + NOISE, 2 * NOISE], ids=["overshoot", "noise", "wide"])
def test_a_teachers_overshoot_and_noise_are_accepted(actions):
    assert learner(acting_in(Box(-1, 1, (1,)))).imitate([demonstration(actions, (0, 1.02))], epochs=1).steps == 500


def test_episodes_of_an_environment_that_passes_its_own_bounds_are_accepted():
    agent = learner(showing(Box(0, 1, (1,)), lambda env: [50 + env.bit]))
    with pytest.warns(UserWarning, match="used as it is"):
        episodes = zoo.rollouts(agent, 1)
    assert agent.imitate(episodes, epochs=1).steps == 4


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    home = tmp_path / "home"
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(home))
    agent = learner(Cue, steps=64)
    agent.train(out="run")
    assert zoo.record(agent, "~/a.gif").path == home / "a.gif" and zoo.plot("run", "~/a.csv") == home / "a.csv"
    (home / "a.toml").write_text("gamma = 0.5")
    assert read_settings_file("~/a.toml") == {"gamma": 0.5} and not Path("~").exists()


def test_an_environment_that_only_draws_in_a_window_is_not_blamed_on_its_arguments():
    class Windowed(Cue):
        metadata = {"render_modes": ["human"]}  # noqa: RUF012

        def __init__(self, render_mode=None):
            assert render_mode != "rgb_array"
            super().__init__()

    with pytest.raises(zoo.UsageError, match=r"refuses render_mode='rgb_array'.*\['human'\]"):
        zoo.record(learner(Windowed), "video.mp4")
