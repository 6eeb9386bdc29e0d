"""RL Zoo's hyperparameter files, and Stable-Baselines3's names for settings."""

import math
from pathlib import Path

import pytest

import zoo
from sb3_models import cartpole_zip
from support import cli
from zoo.models.foreign import read_config
from zoo.registry import agent_spec
from zoo.settings import Settings, declared

PPO = """\
atari:
  env_wrapper:
    - stable_baselines3.common.atari_wrappers.AtariWrapper
  frame_stack: 4
  n_timesteps: !!float 1e7

LunarLander-v2: &lander
  n_envs: 3  # A comment.
  n_timesteps: !!float 2e5
  policy: 'MlpPolicy'
  n_steps: 48
  batch_size: 24
  ent_coef: .02
  learning_rate: lin_3e-4
  clip_range: lin_0.15
  clip_range_vf: null
  target_kl: ~
  vf_coef: 0.7
  normalize: "{'norm_obs': False, 'norm_reward': True}"

Pendulum-v1:
  <<: *lander
  learning_rate: 2.5e-4
  normalize: true
  policy_kwargs: "dict(log_std_init=-2,
                       ortho_init=False,
                       activation_fn=nn.LeakyReLU,
                       net_arch=[dict(pi=[32, 16], vf=[48])],
                       optimizer_class=__import__('os').mkdir('marker'),
                       )"
"""


def read(text, agent="ppo", env="CartPole-v1", name="file.yml"):
    Path(name).write_text(text)
    with pytest.warns(UserWarning) as told:
        return read_config(name, agent_spec(agent).settings, env), str(told[0].message)


def test_an_entry_is_translated_and_what_is_lost_is_listed():
    settings, message = read(PPO, env="LunarLander-v3")
    expected = {
        "num_envs": 3, "steps": 200_000, "horizon": 48, "minibatch": 24, "entropy": 0.02, "learning_rate": 3e-4,
        "schedule": "linear", "clip": 0.15, "normalise_observations": False,
        # Stable-Baselines3's defaults.
        "epochs": 10, "gamma": 0.99, "gae_lambda": 0.95, "max_grad_norm": 0.5, "hidden": (64, 64), "activation": "tanh",
        "initial_std": 1, "normalise_values": True,
    }  # fmt: skip
    assert {name: settings[name] for name in expected} == expected
    assert all(word in message for word in ("LunarLander-v2", "clip_range='lin_0.15'", "vf_coef=0.7"))
    assert "clip_range_vf" not in message and "n_steps" not in message


@pytest.mark.parametrize("agent", ["ppo", "sac", "dqn"])
def test_no_preset_or_default_adds_to_the_published_algorithm(agent):
    spec = agent_spec(agent)
    given, _ = read("default: {n_timesteps: 1000, policy: MlpPolicy}", agent)
    left_to_us = declared(spec.settings).keys() - given.keys()
    assert left_to_us - declared(Settings).keys() <= {"buffer_mb", "encoding", "picture_features", "mean_clip"}
    off = ("curiosity", "scouting", "entropy_floor", "weight_decay", "gamma_limit", "bounds_loss", "reward_clip")
    off += ("critic_epochs", "critic_minibatch", "critic_learning_rate", "training_limit", "normalise_values")
    off += ("hindsight", "crossq", "double", "duelling", "shift", "normalise_observations")
    assert not any(given.get(name) for name in off) and given["optimiser"] == "adam"


@pytest.mark.filterwarnings("ignore:Read the entry")
def test_a_task_with_a_preset_gets_the_same_algorithm_and_a_model_may_be_started_from(tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    given, _ = read("default: {n_timesteps: 1000, policy: MlpPolicy}")
    for env in ("Acrobot-v1", "Pendulum-v1"):
        settings = vars(zoo.make("ppo", env, config="~/file.yml").settings)
        assert {name: settings[name] for name in given} == given
    read("default: {n_steps: 7, policy_kwargs: 'dict(net_arch=[12, 8], activation_fn=nn.ReLU)'}")
    assert zoo.make("ppo", "CartPole-v1", config="file.yml", start_from=cartpole_zip()).settings.horizon == 7


def test_what_the_file_asks_for_is_kept():
    her = "default: {replay_buffer_class: HerReplayBuffer, replay_buffer_kwargs: 'dict(n_sampled_goal=3)'}"
    assert read(her, "sac")[0]["hindsight"] == 0.75
    atari, _ = read(PPO.replace("atari:\n", "atari:\n  policy: CnnPolicy\n"), env="ALE/Pong-v5")
    assert (atari["reward_clip"], atari["shared_trunk"]) == (1, True)


def test_anchors_and_policy_kwargs_as_text():
    Path("ppo.yml").write_text(PPO)
    with pytest.warns(UserWarning, match="ortho_init.*optimizer_class"):
        settings = zoo.make("ppo", "Pendulum-v1", config="ppo.yml", minibatch=12).settings
    assert (settings.horizon, settings.minibatch, settings.learning_rate, settings.schedule) == (
        48,
        12,
        2.5e-4,
        "constant",
    )
    assert (settings.hidden, settings.critic_hidden, settings.activation) == ((32, 16), (48,), "leaky_relu")
    assert settings.initial_std == math.exp(-2) and settings.normalise_observations
    assert not Path("marker").exists()


def test_which_entry_is_taken():
    assert read(PPO, env="ALE/Pong-v5")[0]["frame_stack"] == 4
    assert read(PPO + "default:\n  n_timesteps: 7\n")[0]["steps"] == 7
    Path("ppo.yml").write_text(PPO)
    with pytest.raises(zoo.UsageError, match=r"no entry for 'Pendulm-v1'.*Did you mean Pendulum-v1"):
        read_config("ppo.yml", agent_spec("ppo").settings, "Pendulm-v1")
    saved = "!!python/object/apply:collections.OrderedDict\n- - - n_steps\n    - 9\n  - - policy\n    - MlpPolicy\n"
    assert read(saved)[0]["horizon"] == 9


def test_yaml_of_our_own_is_read_as_typed_and_may_not_repeat_a_key():
    settings = agent_spec("ppo").settings
    Path("mine.yml").write_text("epochs: 010")
    assert settings.read(read_config("mine.yml", settings, "CartPole-v1")) == {"epochs": 10}
    Path("mine.yml").write_text("epochs: 1\nepochs: 2")
    with pytest.raises(zoo.UsageError, match="'epochs' is given twice"):
        read_config("mine.yml", settings, "CartPole-v1")
    assert read("default: {n_epochs: 1, n_epochs: 2}")[0]["epochs"] == 2  # RL Zoo's own files repeat keys.


def test_a2c_takes_one_step_on_the_whole_batch():
    settings, _ = read("CartPole-v1: {n_envs: 8}", name="a2c.yml")
    assert [settings[name] for name in ("loss", "epochs", "horizon", "minibatch")] == ["a2c", 1, 5, 40]


def test_off_policy_schedules():
    entry = "CartPole-v1: {train_freq: 16, gradient_steps: 8, target_update_interval: 600, learning_starts: 0}"
    dqn, message = read(entry, "dqn")
    assert (dqn["horizon"], dqn["updates_per_step"], dqn["target_decay"], dqn["warmup"]) == (16, 0.5, 1 - 1 / 300, 0)
    assert "target_update_interval" in message
    entry = "CartPole-v1: {train_freq: [1, episode], gradient_steps: -1, tau: 0.02, ent_coef: auto_0.1, use_sde: True}"
    sac, message = read(entry, "sac")
    assert (sac["updates_per_step"], sac["target_decay"], sac["initial_temperature"]) == (1, 0.98, 0.1)
    assert "train_freq" in message and "use_sde" in message


@pytest.mark.parametrize(
    ("line", "words"), [("learning_rate: cos_3e-4", "learning_rate must be a number"), ("gamma: 7", "gamma must be")]
)
def test_a_bad_value_is_named(line, words):
    Path("file.yml").write_text(f"CartPole-v1:\n  {line}\n")
    with pytest.raises(zoo.UsageError, match=f"CartPole-v1 of file.yml.*{words}"):
        zoo.make("ppo", "CartPole-v1", config="file.yml")


@pytest.mark.parametrize(
    ("agent", "theirs", "ours"),
    [
        ("ppo", "n_steps", "ours is horizon"),
        ("ppo", "batch_size", "ours is minibatch"),
        ("sac", "n_steps", "ours is n_step"),
        ("sac", "ent_coef", "ours is initial_temperature"),
        ("dqn", "tau", "ours is target_decay, which is 1 - tau"),
        ("dqn", "clip_range", "no such setting"),
        ("ppo", "use_sde", "no gSDE"),
    ],
)
def test_their_names_are_answered_with_ours(agent, theirs, ours):
    with pytest.raises(zoo.UsageError, match=ours):
        zoo.make(agent, "CartPole-v1", **{theirs: 1})


@pytest.mark.slow
def test_on_the_command_line():
    assert cli("train", "ppo", "CartPole-v1", "--set", "n_epochs=3").refused("ours is epochs")
    Path("ppo.yml").write_text(PPO)
    brief = ["--steps", 144, "--set", "evaluations=0", "--set", "score_episodes=0", "--out", "run"]
    ran = cli("train", "ppo", "Pendulum-v1", "--config", "ppo.yml", *brief)
    assert ran.status == 0 and ran.err.count("Not carried over") == 1
    assert zoo.load("run").settings.critic_hidden == (48,)
