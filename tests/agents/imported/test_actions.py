"""An import acts as Stable-Baselines3 does, and one of our agents can go on from it."""

import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import zoo
from sb3_models import (
    ALGORITHMS,
    ON_POLICY,
    Noise,
    assert_same_actions,
    batched,
    cartpole_zip,
    make_sb3,
    members_of,
    replace_data,
    replace_members,
    samples,
    tensors_of,
    torch_bytes,
    write_zip,
)
from zoo.base.activations import ACTIVATION_NAMES, activation_named

pytestmark = pytest.mark.filterwarnings("ignore:This model explored with gSDE")
POLICIES = {"picture": "CnnPolicy", "planes": "CnnPolicy", "dict": "MultiInputPolicy", "goal": "MultiInputPolicy"}
AGENT_FOR = dict.fromkeys(ON_POLICY, "ppo") | {"dqn": "dqn", "qrdqn": "dqn", "sac": "sac", "tqc": "sac"}
BRIEF = {"steps": 96, "num_envs": 2, "horizon": 8, "minibatch": 8, "evaluations": 0, "score_episodes": 0, "workers": 1}


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def check(algorithm, seen="vector", done=None, policy=None, **options):
    """Returns the model and its import, having compared 1,000 greedy actions of each, and of an agent that goes on."""
    done = done or ("choice" if "dqn" in algorithm else "box")
    model = make_sb3(algorithm, Noise(seen, done), policy or POLICIES.get(seen, "MlpPolicy"), **options)
    model.save("model.zip")
    observations = samples(Noise(seen).observation_space)
    expected = model.predict(batched(observations), deterministic=True)[0]
    assert len(np.unique(expected, axis=0)) > 1

    imported = zoo.load(zoo.load("model.zip", env=Noise, env_args={"seen": seen, "done": done}).save("folder"))
    assert imported.settings.algorithm == algorithm
    assert_same_actions(imported.act_batch(observations), expected)
    assert_same_actions(imported.act(observations[0]), expected[0])
    agent = AGENT_FOR.get(algorithm)
    if agent and not options.get("squash_output") and (agent != "sac" or seen not in ("picture", "planes", "dict")):
        continued = zoo.make(agent, Noise, env_args={"seen": seen, "done": done}, start_from="folder", **BRIEF)
        assert_same_actions(continued.act_batch(observations), expected)
        imported.continued = continued
    return model, imported


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_algorithm(algorithm):
    check(algorithm)


@pytest.mark.parametrize("seen", ["picture", "dict"])
@pytest.mark.parametrize("algorithm", [name if name == "ppo" else slow(name) for name in ALGORITHMS[:-1]])
def test_pictures_and_dicts(algorithm, seen):
    check(algorithm, seen)


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        ("ppo", {"seen": "choice", "done": "choices"}),
        ("a2c", {"seen": "choices", "done": "bits"}),
        ("ppo", {"seen": "bytes", "done": "choice", "net_arch": {"pi": [7], "vf": [5, 6]}}),
        ("ppo", {"net_arch": {"pi": [7], "vf": []}}),
        ("ppo", {"seen": "picture", "policy": "MlpPolicy"}),
        ("ppo", {"use_sde": True}),
        ("a2c", {"use_sde": True, "squash_output": True, "full_std": False, "use_expln": True}),
        ("sac", {"use_sde": True, "clip_mean": 0.3}),
        ("tqc", {"use_sde": True, "seen": "goal", "n_critics": 1, "net_arch": {"pi": [7], "qf": [5, 6]}}),
        ("ars", {"policy": "LinearPolicy"}),
        ("ars", {"policy": "LinearPolicy", "done": "choice"}),
        ("ars", {"with_bias": False, "squash_output": False}),
        slow("ppo", {"seen": "planes", "net_arch": [], "share_features_extractor": False}),
        slow("dqn", {"seen": "picture", "normalize_images": False}),
        slow("td3", {"seen": "picture", "features_extractor_kwargs": {"features_dim": 9}}),
    ],
)  # fmt: skip
def test_spaces_and_options(algorithm, options):
    check(algorithm, **options)


@pytest.mark.slow
def test_every_activation():
    classes = {activation_named(name): value for name, value in vars(nn).items() if isinstance(value, type)}
    for name in ACTIVATION_NAMES:
        check("sac", activation_fn=classes[name])


@pytest.mark.parametrize(
    ("algorithm", "options"), [("ppo", {}), ("ppo", {"done": "choice"}), ("sac", {}), ("ppo", {"use_sde": True})]
)
def test_sampled_actions_have_the_same_spread(algorithm, options):
    model, imported = check(algorithm, **options)
    repeated = np.tile(np.float32([0.2, 0.1, -0.3, 0, 0.1]), (4000, 1))
    if model.use_sde:
        model.policy.reset_noise(len(repeated))
    theirs, ours = model.predict(repeated)[0], imported.act_batch(repeated, deterministic=False)
    np.testing.assert_allclose([ours.mean(0), ours.std(0)], [theirs.mean(0), theirs.std(0)], atol=0.12)


def test_a_picture_may_come_with_its_channels_first_or_last():
    model = make_sb3("dqn", Noise("picture", "choice"), "CnnPolicy")
    model.save("model.zip")
    first = batched(samples(model.observation_space, 30))
    for pictures in (first, first.transpose(0, 2, 3, 1)):
        assert_same_actions(zoo.load("model").act_batch(pictures), model.predict(first, deterministic=True)[0])


@pytest.mark.parametrize("algorithm", ["ppo", "sac", "dqn"])
def test_training_goes_on_with_the_critic_and_the_credit(algorithm):
    model, imported = check(algorithm, activation_fn=nn.ELU)
    agent, observations = imported.continued, torch.randn(20, 5)
    with torch.no_grad():
        if algorithm == "ppo":
            ours, theirs = agent.policy.value(observations, None), model.policy.predict_values(observations)
        elif algorithm == "dqn":
            ours, theirs = agent.policy.slow_network({"state/vector": observations}), model.q_net(observations)
        else:
            actions = torch.rand(20, 3)
            ours = agent.policy.slow_critics(observations, actions)
            theirs = torch.cat(model.critic(observations, actions), 1).T
    assert_same_actions(ours, theirs)

    before = agent.weights()
    agent.train(out="run")
    assert any(not torch.equal(before[key], value) for key, value in agent.weights().items())
    assert zoo.resume("run").describe()["source"]["library"] == "stable-baselines3"


def test_what_cannot_be_trained_further_says_so():
    cartpole_zip()
    with pytest.raises(zoo.UsageError, match="zoo train ppo ENV --from"):
        zoo.load("model.zip").train()
    with pytest.raises(zoo.UsageError, match="dqn cannot start from a model of ppo"):
        zoo.make("dqn", "CartPole-v1", start_from="model.zip")
    with pytest.raises(zoo.UsageError, match="hidden=12,8"):
        zoo.make("ppo", "CartPole-v1", start_from="model.zip", hidden=[64])
    with pytest.raises(zoo.UsageError, match="There is no agent 'imported'"):
        zoo.make("imported", "CartPole-v1")


def test_an_old_file_with_shared_layers_saved_from_a_gpu():
    """Before 1.8 the actor and the critic could share layers; before 1.6, torch's format was a run of pickles."""
    observations = np.float32(np.random.default_rng(0).normal(size=(200, 4)))
    expected = zoo.load(cartpole_zip()).act_batch(observations)
    tensors = {name: tensor for name, tensor in tensors_of("model.zip").items() if "extractor.value_net.0" not in name}
    renames = {"policy_net.0": "shared_net.0", "policy_net.2": "policy_net.0", "or.value_net.2": "or.value_net.0"}
    for old, new in renames.items():
        tensors = {name.replace(old, new): tensor for name, tensor in tensors.items()}
    saved = torch_bytes(tensors, _use_new_zipfile_serialization=False)
    assert b"X\x03\x00\x00\x00cpu" in saved
    replace_members("model.zip", policy=saved.replace(b"X\x03\x00\x00\x00cpu", b"X\x06\x00\x00\x00cuda:0"))
    import gym

    box = gym.spaces.Box(-np.inf, np.inf, (4,))
    replace_data(
        "model.zip", observation_space=pickle.dumps(box, 2), action_space=pickle.dumps(gym.spaces.Discrete(2), 0)
    )
    assert_same_actions(zoo.load("model.zip").act_batch(observations), expected)
    assert zoo.load("model.zip").settings.critic_hidden == (12, 8)


def test_a_zip_may_be_unpacked_packed_again_or_oddly_named():
    weights = zoo.load(cartpole_zip()).weights()
    zipfile.ZipFile("model.zip").extractall("unpacked")
    nested = {f"model/{name}": data for name, data in members_of("model.zip").items()}
    write_zip("again.zip", nested, zipfile.ZIP_DEFLATED)
    write_zip("windows.zip", {name.replace("/", "\\"): data for name, data in nested.items()})
    write_zip("mac.zip", nested | {f"__MACOSX/{name.replace('/', '/._')}": b"attributes" for name in nested})
    write_zip("cluttered.zip", nested | {"logs/data": b"not the model's"})
    for source in (
        "unpacked",
        "again.zip",
        "windows.zip",
        "mac.zip",
        "cluttered.zip",
        cartpole_zip("rate-0.5"),
        cartpole_zip("other/model.pkl"),
    ):
        assert all(torch.equal(tensor, weights[name]) for name, tensor in zoo.load(source).weights().items())


def test_a_zip_of_several_models_or_without_its_end_is_refused():
    members = members_of(cartpole_zip())
    write_zip("two.zip", {f"{folder}/{name}": data for folder in ("best", "last") for name, data in members.items()})
    write_zip("outer.zip", {"model.zip": Path("model.zip").read_bytes()})
    Path("cut.zip").write_bytes(Path("model.zip").read_bytes()[:-1000])
    for name, words in {"two.zip": "'best', 'last'", "outer.zip": "model.zip.*Unpack", "cut.zip": "damaged"}.items():
        with pytest.raises(zoo.UsageError, match=words):
            zoo.load(name)


@pytest.mark.parametrize(
    ("done", "mask"), [("choice", [0, 1, 1, 0]), ("choices", [1, 0, 1, 0, 1]), ("bits", [1, 1, 0, 1, 1, 0])]
)
def test_maskable_ppo_obeys_masks_as_it_did(done, mask):
    class Masked(Noise):
        def action_masks(self):
            return np.array(mask, bool)

    env = Masked(done=done)
    model = make_sb3("MaskablePPO", env)
    model.save("model.zip")
    observations = samples(env.observation_space, 200)
    masks = np.tile(env.action_masks(), (200, 1))
    expected = model.predict(batched(observations), action_masks=masks, deterministic=True)[0]
    assert len(np.unique(expected, axis=0)) > 1

    imported = zoo.load(zoo.load("model.zip", env=env).save("folder"), env=env)
    continued = zoo.make("ppo", Masked, env_args={"done": done}, start_from="folder", **BRIEF)
    for agent in (imported, continued, zoo.load("model.zip")):
        assert_same_actions(agent.act_batch(observations, masks=masks), expected)
    (episode,) = zoo.rollouts(imported, 1, deterministic=False)
    assert {tuple(np.ravel(action)) for action in episode.actions} <= {tuple(np.ravel(one)) for one in expected}


def test_a_q_table_keeps_its_best_actions_and_its_lake():
    table = np.random.default_rng(0).random((64, 4))
    table[:8] = 1 + 1e-12 * table[:8]  # All equal in float32.
    table[8] = 0
    Path("course").mkdir()
    saved = {"env_id": "FrozenLake-v1", "qtable": table, "gamma": 0.95, "map_name": "8x8", "slippery": False}
    Path("course/q-learning.pkl").write_bytes(pickle.dumps(saved))
    imported = zoo.load(zoo.load("course").save("folder"))
    assert imported.act_batch(list(range(64))).tolist() == table.argmax(1).tolist()
    assert imported.make_env().spec.kwargs == {"map_name": "8x8", "is_slippery": False}

    table = np.asfortranarray(np.random.default_rng(0).random((500, 6)))
    Path("q-learning.pkl").write_bytes(pickle.dumps({"env_id": "Taxi-v3", "qtable": table}, 5))
    with pytest.warns(UserWarning, match="Taxi-v3 is retired, so the model plays Taxi-v4"):
        taxi = zoo.load("q-learning.pkl")
    assert taxi.act_batch(list(range(500))).tolist() == table.argmax(1).tolist()
    assert zoo.evaluate(taxi, 1).lengths == [200]
