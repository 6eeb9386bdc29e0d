"""An import finds its environment, its wrappers and its statistics, or says what is missing."""

import warnings
from collections import OrderedDict
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import yaml
from gymnasium.spaces import Box

import zoo
from sb3_models import Noise, assert_same_actions, batched, cartpole_zip, make_sb3, samples
from zoo.envs.wrappers.sb3 import History, SmoothActions

TIME_FEATURE = "sb3_contrib.common.wrappers.TimeFeatureWrapper"


def write_yaml(path, **values):
    """As RL Zoo writes it, with Python's tags."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(yaml.dump(OrderedDict(values)))


def normalised(env, **options):
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    vector = VecNormalize(DummyVecEnv([lambda: env]), **options)
    vector.seed(0)
    vector.reset()
    for _ in range(50):
        vector.step([vector.action_space.sample()])
    vector.training = False
    return vector


def assert_same_episode(model, vector, imported, steps=12):
    """Each library wraps an environment of its own, and both get the same actions."""
    vector.seed(3)
    theirs = vector.reset()
    env = imported.make_env()
    ours, _ = env.reset(seed=3)
    for _ in range(steps):
        action = model.predict(theirs, deterministic=True)[0]
        assert_same_actions(imported.act(ours), action[0])
        theirs = vector.step(action)[0]
        ours = env.step(action[0])[0]


@pytest.mark.parametrize(
    ("model_file", "folder", "statistics"),
    [
        ("ppo-Pendulum-v1.zip", ".", "vec_normalize.pkl"),  # On the Hub.
        ("Pendulum-v1.zip", "Pendulum-v1", "vecnormalize.pkl"),  # In RL Zoo's logs.
    ],
)
def test_rl_zoo_normalises_between_its_wrappers_and_its_frame_stack(model_file, folder, statistics):
    from sb3_contrib.common.wrappers import TimeFeatureWrapper
    from stable_baselines3.common.vec_env import VecFrameStack

    inner = normalised(TimeFeatureWrapper(gymnasium.make("Pendulum-v1", g=5.0)), clip_obs=1.5)
    vector = VecFrameStack(inner, 3)
    model = make_sb3("ppo", vector)
    write_yaml(f"source/{folder}/args.yml", env="Pendulum-v1", env_kwargs={"g": 5.0})
    write_yaml(f"source/{folder}/config.yml", normalize=True, frame_stack=3, env_wrapper=[TIME_FEATURE])
    inner.save(f"source/{folder}/{statistics}")
    model.save(f"source/{model_file}")
    for other in ("best_model.zip", "train_eval_metrics.zip"):
        Path("source", other).touch()
    with warnings.catch_warnings(action="error"):
        imported = zoo.load(zoo.load("source").save("folder"))
        assert_same_episode(model, vector, imported)
    assert_same_episode(model, vector, zoo.make("ppo", "Pendulum-v1", start_from="folder"))

    Path(f"source/{folder}/{statistics}").unlink()
    with pytest.raises(zoo.UsageError, match="statistics of VecNormalize, which are missing"):
        zoo.load("source")


@pytest.mark.parametrize(("seen", "options"), [("goal", {"norm_obs_keys": ["goal"]}), ("vector", {"norm_obs": False})])
def test_statistics_may_cover_only_some_parts(seen, options):
    vector = normalised(Noise(seen), **options)
    model = make_sb3("td3", vector, "MultiInputPolicy" if seen == "goal" else "MlpPolicy")
    model.save("agent.zip")
    vector.save("agent_vecnormalize.pkl")
    observations = batched(samples(Noise(seen).observation_space))
    expected = model.predict(vector.normalize_obs(observations), deterministic=True)[0]
    assert_same_actions(zoo.load("agent.zip").act_batch(observations), expected)


@pytest.mark.parametrize("algorithm", ["ppo", "sac"])
def test_a_bare_zip_that_was_normalised_is_never_played_in_silence(algorithm):
    make_sb3(algorithm, normalised(gymnasium.make("Pendulum-v1"))).learn(16).save("model.zip")
    with warnings.catch_warnings(action="error"), pytest.raises((UserWarning, zoo.UsageError), match="VecNormalize"):
        zoo.load("model.zip", env="Pendulum-v1")


def test_a_doubt_about_statistics_stays_with_the_model():
    vector = normalised(gymnasium.make("Pendulum-v1"), clip_obs=0.9)
    make_sb3("ppo", vector).learn(16).save("model.zip")
    with pytest.warns(UserWarning, match="may have been trained inside VecNormalize"):
        zoo.load("model.zip").save("folder")
    with pytest.warns(UserWarning, match="may have been trained inside VecNormalize"):
        zoo.load("folder")


def test_another_models_statistics_are_not_used():
    normalised(gymnasium.make("CartPole-v1")).save("vecnormalize.pkl")
    with pytest.warns(UserWarning, match="vecnormalize.pkl is left out"):
        imported = zoo.load(cartpole_zip())
    assert not imported.weights()["actor.encoder.readers.0.mean"].any()


def learnt_on_pendulum(algorithm, name, seed, normalise=True):
    """The actions of a model that is saved as `name`, and a file of its statistics if it has any."""
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    vector = DummyVecEnv([lambda: gymnasium.make("Pendulum-v1")])
    vector = VecNormalize(vector) if normalise else vector
    model = make_sb3(algorithm, vector)
    model.set_random_seed(seed)
    model.learn(32).save(name)
    observations = batched(samples(vector.observation_space, 50))
    if normalise:
        vector.save("vec_normalize.pkl")
    expected = model.predict(vector.normalize_obs(observations) if normalise else observations, deterministic=True)[0]
    return lambda: assert_same_actions(zoo.load(name, env="Pendulum-v1").act_batch(observations), expected)


@pytest.mark.parametrize("algorithm", ["ppo", "sac"])
def test_statistics_beside_several_models_go_to_the_one_that_they_fit(algorithm):
    check_first = learnt_on_pendulum(algorithm, "first.zip", seed=1)
    first_statistics = Path("vec_normalize.pkl").read_bytes()
    check_second = learnt_on_pendulum(algorithm, "second.zip", seed=2)
    with warnings.catch_warnings(action="error"):
        check_second()
    with pytest.raises(zoo.UsageError, match=r"another model's.*first_vecnormalize\.pkl"):
        check_first()
    Path("first_vecnormalize.pkl").write_bytes(first_statistics)
    check_first()


@pytest.mark.filterwarnings("ignore:vec_normalize.pkl is left out")
@pytest.mark.parametrize("seed", range(3))
def test_an_off_policy_model_without_statistics_never_takes_those_left_beside_it(seed):
    learnt_on_pendulum("ppo", "deleted.zip", seed=9)
    Path("deleted.zip").unlink()
    check = learnt_on_pendulum("sac", "model.zip", seed, normalise=False)
    try:
        check()
    except zoo.UsageError as error:  # After a large last step, its zip looks like that of a normalised model.
        assert "another model's" in str(error)


def test_wrappers_are_recognised_by_the_space_when_no_file_names_them():
    from sb3_contrib.common.wrappers import TimeFeatureWrapper
    from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack

    timed = DummyVecEnv([lambda: TimeFeatureWrapper(gymnasium.make("Pendulum-v1"))])
    stacked = VecFrameStack(DummyVecEnv([lambda: gymnasium.make("Pendulum-v1")]), 4)
    for vector, name in ((timed, "TimeFeature"), (stacked, "StackFrames")):
        model = make_sb3("ppo", vector)
        model.save("model.zip")
        with pytest.warns(UserWarning, match=f"trained under the wrapper {name}"):
            assert_same_episode(model, vector, zoo.load("model.zip", env="Pendulum-v1"))


def test_where_the_environment_comes_from():
    with pytest.raises(zoo.UsageError, match="--env"):
        zoo.evaluate(zoo.load(cartpole_zip()))
    with pytest.raises(zoo.UsageError, match="does not fit Acrobot-v1"):
        zoo.load("model.zip", env="Acrobot-v1")
    with pytest.warns(UserWarning, match="Only its name says"):
        assert zoo.load(cartpole_zip("named/ppo-CartPole-v1.zip")).task.id == "CartPole-v1"
    Path("named/README.md").write_text("---\ntags:\n- CartPole-v0\n---\n")
    assert zoo.load("named").task.id == "CartPole-v0"
    write_yaml("named/args.yml", env="CartPole-v1")
    assert zoo.load("named").task.id == "CartPole-v1"
    assert zoo.load("named", env="CartPole-v0").task.id == "CartPole-v0"
    cartpole_zip("named/second.zip")
    with pytest.raises(zoo.UsageError, match="holds 2 models"):
        zoo.load("named")


def test_a_readme_that_cannot_be_read_is_passed_over():
    Path("README.md").write_bytes(b"caf\xe9")
    with pytest.warns(UserWarning, match="README.md.*passed over"):
        assert zoo.load(cartpole_zip()).settings.algorithm == "ppo"


def test_a_retired_id_moves_to_its_successor():
    make_sb3("ppo", "LunarLander-v3").save("model.zip")
    write_yaml("args.yml", env="LunarLander-v2")
    with pytest.warns(UserWarning, match="LunarLander-v2 is retired, so the model plays LunarLander-v3"):
        assert zoo.load("model.zip").task.id == "LunarLander-v3"


def test_an_unknown_wrapper_is_named_and_the_user_may_supply_it():
    write_yaml("config.yml", env_wrapper=[{"my.wrappers.Blur": {"radius": 2}}])
    with pytest.raises(zoo.UsageError, match=r"my\.wrappers\.Blur"):
        zoo.load(cartpole_zip(), env="CartPole-v1")
    own = ["gymnasium.wrappers:TimeLimit(max_episode_steps=3)"]
    assert zoo.evaluate(zoo.load("model.zip", env="CartPole-v1", wrappers=own), 1).lengths == [3]


def test_a_saved_import_may_name_gymnasiums_wrappers_without_consent():
    pytest.importorskip("cv2")

    def coloured():
        env = Noise()
        env.observation_space = Box(0, 255, (8, 8, 3), np.uint8)
        return env

    env = gymnasium.wrappers.ResizeObservation(coloured(), (6, 6))
    env = gymnasium.wrappers.FlattenObservation(gymnasium.wrappers.GrayscaleObservation(env))
    make_sb3("ppo", env).save("model.zip")
    named = [
        {"gym.wrappers.ResizeObservation": {"shape": 6}},
        "gym.wrappers.GrayScaleObservation",
        "gym.wrappers.FlattenObservation",
        {"gym.wrappers.TimeLimit": {"max_episode_steps": 3}},
    ]
    write_yaml("config.yml", env_wrapper=named)
    zoo.load("model.zip", env=coloured).save("folder")
    assert "zoo.envs.wrappers.sb3:Grey" in Path("folder/config.json").read_text()
    assert zoo.evaluate(zoo.load("folder", env=coloured), 1).lengths == [3]


def test_history_and_smoothing_on_worked_values():
    env = History(gymnasium.make("MountainCarContinuous-v0"), horizon=2)
    first, _ = env.reset(seed=0)
    assert first[[0, 1, 4, 5]].tolist() == [0, 0, 0, 0] and first[2] < 0
    second = env.step(np.float32([0.5]))[0]
    assert second[:2].tolist() == first[2:4].tolist() and second[4:].tolist() == [0, 0.5]

    smooth = SmoothActions(Noise(), smoothing_coef=0.5)
    smooth.reset(seed=0)
    assert [smooth.step(np.ones(3))[1] for _ in range(2)] == [1.5, 2.25]


@pytest.mark.slow
@pytest.mark.parametrize(("old", "size", "new"), [("Ant-v3", 111, "Ant-v5"), ("Humanoid-v3", 376, "Humanoid-v4")])
def test_contact_forces_stay_zero(old, size, new):
    env = Noise()
    env.observation_space = Box(-np.inf, np.inf, (size,))
    env.action_space = gymnasium.make(new).action_space
    make_sb3("ppo", env).save("model.zip")
    with pytest.warns(UserWarning):
        imported = zoo.load("model.zip", env=old)
    played = imported.make_env()
    played.reset(seed=0)
    seen = np.array([played.step(played.action_space.sample())[0] for _ in range(30)])
    assert imported.task.id == new
    assert seen[:, :27].any(0).all() and not seen[:, -84:].any()


@pytest.mark.parametrize("env_id", ["BreakoutNoFrameskip-v4", pytest.param("ALE/Breakout-v5", marks=pytest.mark.slow)])
def test_atari_frames_are_those_of_stable_baselines3(env_id):
    import ale_py  # noqa: F401
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack

    vector = VecFrameStack(make_atari_env(env_id), 4)
    make_sb3("ppo", vector, "CnnPolicy").save("model.zip")
    with pytest.warns(UserWarning):
        env = zoo.load(zoo.load("model.zip", env=env_id).save("folder")).make_env()
    vector.seed(3)
    theirs, (ours, _) = vector.reset(), env.reset(seed=3)
    lives = set()
    for action in np.random.default_rng(0).integers(4, size=400):
        assert np.array_equal(ours, theirs[0])
        theirs = vector.step([action])[0]
        ours, _, terminated, _, info = env.step(action)
        lives.add(info["lives"])
        if terminated:
            break
    assert len(lives) > 3
