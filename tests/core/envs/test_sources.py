"""Every kind of thing that a user can give as an environment."""

import gc
import json
import shlex
import sys
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Dict
from gymnasium.wrappers import TransformReward

import zoo
from own_envs import Cue, learner, score, through_the_whole_path
from support import TESTS, cli, flags, metrics_of, small
from zoo.envs.task import Task
from zoo_cards import write_card

pytestmark = pytest.mark.filterwarnings("error::UserWarning:zoo.errors")
QUICK = flags("ppo", steps=1024, learning_rate=0.02)


def test_a_class_is_saved_by_name_and_its_card_says_what_to_import():
    card = through_the_whole_path(Cue)
    assert "needs the module own_envs" in card and "--import own_envs" in card
    assert zoo.evaluate(zoo.load("model"), 3).mean_reward == 4


@pytest.mark.parametrize("wrap", [lambda env: env, gymnasium.wrappers.FlattenObservation], ids=["bare", "wrapped"])
@pytest.mark.parametrize("behind_a_function", [False, True])
def test_an_instance_is_used_as_it_is_and_left_open(wrap, behind_a_function):
    env = wrap(Cue())
    env.unwrapped.close = lambda: pytest.fail("it is the user's to close")
    through_the_whole_path((lambda: env) if behind_a_function else env)
    gc.collect()
    assert env.unwrapped.render_mode is None


def test_a_change_to_an_instance_during_training_takes_effect():
    env, returns = Cue(), []
    learner(env).train(
        callback=lambda cycle: (returns.append(cycle.metrics["episode_return"]), setattr(env, "prize", 0))
    )
    assert returns[0] > 0 == returns[-1]


def test_an_untouched_library_instance_is_as_good_as_its_id_and_a_changed_one_is_kept():
    plain = zoo.make("ppo", gymnasium.make("CartPole-v1", sutton_barto_reward=True, render_mode="rgb_array"))
    assert (plain.task.id, plain.task.args, plain.task.one_copy) == (
        "CartPole-v1",
        {"sutton_barto_reward": True},
        False,
    )
    changed = gymnasium.make("CartPole-v1")
    changed.unwrapped.x_threshold = 0.5  # Too far for a few steps to show.
    agent = zoo.make("ppo", changed)
    assert agent.make_env().unwrapped is changed.unwrapped and agent.settings.gamma == plain.settings.gamma


def licensed():
    class Licensed(Cue):
        opened, is_open = 0, False

        def __init__(self, render_mode=None):
            if Licensed.is_open:
                raise OSError("the licence is in use")
            super().__init__(render_mode=render_mode)
            Licensed.opened, Licensed.is_open = Licensed.opened + 1, True

        def close(self):
            Licensed.is_open = False

    return Licensed


@pytest.mark.parametrize("how", [{"num_envs": 1, "horizon": 128}, {"one_copy": True}])
def test_a_simulator_that_exists_once_is_opened_once(how):
    simulator = licensed()
    through_the_whole_path(simulator, evaluations=3, **how)
    assert simulator.opened == 1
    gc.collect()
    assert not simulator.is_open


def test_a_refused_second_copy_is_noticed_and_the_first_can_be_closed_and_opened_again():
    simulator = licensed()
    with pytest.warns(UserWarning, match="second copy.*the licence is in use"):
        agent = learner(simulator)
    assert agent.train().mean_reward == 4
    agent.close()
    assert not simulator.is_open and zoo.evaluate(agent, 2).mean_reward == 4
    assert zoo.evaluate(agent, 2, env=lambda: simulator()).mean_reward == 4


def test_an_evaluation_on_the_only_copy_does_not_corrupt_the_episode_in_training():
    agent = learner(Cue(), horizon=5, num_envs=1, steps=60)
    lengths = set()
    agent.train(callback=lambda cycle: (lengths.add(cycle.metrics["episode_length"]), zoo.evaluate(agent, 1)))
    assert lengths - {None} == {4}


@pytest.mark.parametrize("name", ["epo", "wm-ppo", "dqn"])
def test_other_agents_learn_on_one_copy(name):
    assert score(Cue(), name, steps=640) == 4


def test_genes_take_turns_on_too_few_environments():
    assert None not in metrics_of(learner(Cue(), "epo", evolve_every=0, steps=300))[-1]["fitness"]


@pytest.mark.parametrize("name", ["Cue", "make_cue"])
def test_a_class_or_function_in_a_file_from_the_command_line(name):
    (folder := Path("my envs")).mkdir()
    (folder / "task.py").write_text(
        "import own_envs\nclass Cue(own_envs.Cue): pass\ndef make_cue(prize): return Cue(prize)\n"
    )
    ran = cli("train", "ppo", f"my envs/task.py:{name}", "--env-arg", "prize=2", *QUICK, "--set", "threads=1")
    _, _, *model = shlex.split(ran.out.splitlines()[-1].removeprefix("Next: "))
    assert model[1:] == ["--import", "my envs/task.py"]
    assert cli("enjoy", *model, "--episodes", 1, "--json").json["returns"] == [8]
    assert cli("eval", model[0]).refused("--import task")
    assert "my envs" not in "".join(Path(model[0], "model", file).read_text() for file in ("config.json", "README.md"))


def test_an_id_that_an_imported_module_registers_and_a_wrapper_with_arguments():
    Path("registering.py").write_text("import gymnasium\ngymnasium.register('Mine-v0', 'own_envs:Cue')")
    wrapper = "gymnasium.wrappers:ClipReward(min_reward=0, max_reward=0.5)"
    ran = cli(
        "train", "ppo", "Mine-v0", "--import", "registering", "--wrapper", wrapper, *QUICK, "--out", "run", "--json"
    )
    assert ran.json["mean_reward"] == 2 and "Warning: ClipReward changes the rewards" in ran.err
    assert cli("eval", "run").refused("--import registering")
    other = ["--env", "own_envs:Cue", "--env-arg", "prize=0.25"]
    assert cli("eval", "run", *other, "--json").json["mean_reward"] == 1
    assert cli("eval", "run", "--env", "own_envs:Cue", "--json").json["mean_reward"] == 2  # The wrapper stays.


@pytest.mark.parametrize(
    ("env", "wrapper", "words"),
    [
        ("own_envs:Que", None, "Did you mean Cue"),
        ("own_envs.py", None, "own_envs.py:MyEnv"),
        ("nowhere.py:Cue", None, "no file"),
        ("pathlib:Path", None, "not a Gymnasium"),
        ("own_envs:Cue", "gymnasium.wrappers:TimeLimit(open('x', 'w'))", "Cannot read the arguments"),
        ("own_envs:Cue", "gymnasium.wrappers:TimeLimit(steps=3)", "unexpected keyword"),
    ],
)
def test_mistakes_in_a_name(env, wrapper, words):
    with pytest.raises(zoo.UsageError, match=words):
        zoo.make("ppo", env, wrappers=[wrapper] if wrapper else [])
    assert not Path("x").exists()


@pytest.mark.parametrize(
    "changes",
    [
        {"env": "os:mkdir", "env_args": {}},
        {"env": f"{TESTS}/own_envs.py:Cue"},
        {"env": "own_envs.py:Cue"},
        {"wrappers": ["gymnasium.wrappers:RecordVideo('sprung')"]},
        {"wrappers": ["gymnasium.wrappers:RecordVideo(video_folder='sprung')"]},
    ],
    ids=range(5),
)
def test_a_saved_name_causes_no_call_or_file_access(changes):
    config = learner(Cue).save("model") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    with pytest.raises(zoo.UsageError, match=r"If you trust|not a module|must come from you"):
        zoo.evaluate(zoo.load("model"), 1)
    assert not Path("sprung").exists()


class Labelled(gymnasium.Wrapper):
    def __init__(self, env, label):
        super().__init__(env)


def test_a_path_among_a_wrappers_arguments_is_not_saved():
    learner(Cue, wrappers=[partial(Labelled, label="/home/someone")]).save("model")
    assert "someone" not in Path("model/config.json").read_text()


def test_a_model_is_scored_on_another_variant_with_its_own_wrappers():
    with pytest.warns(UserWarning, match="changes the rewards"):
        agent = learner(Cue, wrappers=[lambda env: TransformReward(env, lambda reward: 2 * reward)])
        agent.train()
        assert zoo.evaluate(agent, 2, env=lambda: Cue(3)).mean_reward == 24
        assert zoo.evaluate(agent, 2, env_args={"prize": 5}).mean_reward == 40
        assert zoo.evaluate(agent, 2, env=Cue(3)).mean_reward == 12
        assert zoo.evaluate(agent, 2).mean_reward == 8


class OldStyle(Cue):
    def seed(self, seed):
        self.np_random = np.random.default_rng(seed)

    def reset(self):
        return super().reset()[0]

    def step(self, action):
        observation, reward, done, _, _ = super().step(action)
        return observation, reward, done, {"TimeLimit.truncated": done}

    def render(self, mode="human"):
        return np.zeros((32, 32, 3), np.uint8) if mode == "rgb_array" else None


class NoInfo(Cue):
    def step(self, action):
        return *super().step(action)[:4], None


def in_the_gym_package():
    gym = pytest.importorskip("gym")

    class Ancient(gym.Env):
        observation_space, action_space = gym.spaces.Box(0, 1, (2,)), gym.spaces.Discrete(2)

        def __init__(self):
            self.inner = OldStyle()
            self.seed = self.inner.seed

        def reset(self):
            return self.inner.reset()

        def step(self, action):
            return self.inner.step(action)

        def render(self, mode="human"):
            return self.inner.render(mode)

    return Ancient


@pytest.mark.parametrize("kind", ["class", "no info", "registered", "gym", "gym id"])
def test_the_old_api(kind):
    env = {"class": OldStyle, "no info": NoInfo, "registered": "OldStyle-v0"}.get(kind) or in_the_gym_package()
    if kind == "registered":
        gymnasium.register(env, OldStyle, max_episode_steps=9)
    if kind == "gym id":
        sys.modules["gym"].register("Ancient-v0", env)
        env = "Ancient-v0"
    through_the_whole_path(env, steps=2048)  # Its episodes end by truncation, which makes for noisier advantages.


def test_the_old_apis_time_limit_is_no_termination_and_its_seed_is_used():
    env = learner(OldStyle).make_env()
    episodes = [[env.reset(seed=3)[0][0]] + [env.step(0) for _ in range(4)] for _ in range(2)]
    assert episodes[0][-1][2:4] == (False, True) and str(episodes[0]) == str(episodes[1])


def test_a_step_of_no_known_form_is_named():
    with pytest.raises(zoo.UsageError, match="step must return"):
        learner(type("Short", (Cue,), {"step": lambda self, action: (self.show(), 1.0, False)}))


def test_minigrid_as_it_comes():
    agent = small("ppo", "MiniGrid-Empty-5x5-v0", evaluations=0, score_episodes=0, steps=200)
    agent.train()
    own = gymnasium.make("MiniGrid-Empty-5x5-v0")
    assert own.action_space.contains(zoo.load(agent.save("model")).act(own.reset(seed=0)[0]))
    write_card("model")
    assert "extra `minigrid`" in Path("model/README.md").read_text()
    assert zoo.export(agent, "a.onnx").inputs == ["observation/direction", "observation/image", "observation/mission"]


def test_a_mission_is_read():
    from minigrid.core.mission import MissionSpace

    orders = ["put the key on the box", "put the box on the key"]  # The same words, in another order.
    space = Dict(mission=MissionSpace(lambda order: order, [orders]))
    env = type("Ordered", (Cue,), {"observation_space": space, "show": lambda self: {"mission": orders[self.bit]}})
    through_the_whole_path(env, steps=3000)  # The two share most of their bits, so they take longer to tell apart.


def test_minatar_from_the_command_line_with_a_video_that_can_be_watched():
    from imageio_ffmpeg import read_frames

    run = cli("train", "ppo", "MinAtar/Breakout-v1", *flags("ppo", steps=200, threads=1), "--json").json["run"]
    video, first, *_ = read_frames(cli("record", run, "--out", "a.mp4", "--json").json["video"])
    assert min(video["size"]) >= 300 and max(first) > 150 and video["fps"] <= 15


def test_atari_is_preprocessed_under_either_name():
    named, plain = Task.of("ale_py:ALE/Pong-v5"), Task.of("ALE/Pong-v5")
    with named.make() as env:
        assert named.id == plain.id and env.observation_space.shape == (84, 84)


@pytest.mark.slow
@pytest.mark.parametrize(("env", "least"), [("MiniGrid-Empty-5x5-v0", 0.9), ("MinAtar/Breakout-v1", 3)])
def test_minigrid_and_minatar_are_learned(env, least):
    assert zoo.make("ppo", env, seed=1, evaluations=2, threads=1).train(100_000).mean_reward > least


@pytest.mark.parametrize("shared", [False, True])
def test_what_the_old_gym_makes(shared):
    gym = pytest.importorskip("gym")
    env = gym.wrappers.TimeLimit(gym.wrappers.env_checker.PassiveEnvChecker(in_the_gym_package()()), 3)
    assert score((lambda: env) if shared else env) == 3


def test_a_reset_that_takes_no_options():
    assert score(type("Brief", (Cue,), {"reset": lambda self, seed=None: Cue.reset(self, seed=seed)})) == 4


def test_an_only_copy_is_opened_again_if_it_must_be_made_for_drawing():
    class Screened(licensed()):
        def __init__(self, render_mode=None):
            super().__init__(render_mode)
            self.screen = np.zeros((32, 32, 3), np.uint8) if render_mode else None

        def render(self):
            return self.screen

    assert zoo.record(learner(Screened, num_envs=1), "a.mp4").frames == 5


def test_an_object_behind_a_function_is_not_closed_even_with_one_environment():
    env = licensed()()
    learner(lambda: env, num_envs=1).close()
    assert env.is_open


def test_a_library_instance_with_a_changed_table_or_method_is_kept():
    lake, patched = gymnasium.make("FrozenLake-v1"), gymnasium.make("FrozenLake-v1")
    lake.unwrapped.P[14][2] = [(1.0, 15, 50, True)]
    step = patched.unwrapped.step
    patched.unwrapped.step = lambda action: step(action)
    assert [Task.of(env).id for env in (lake, patched, gymnasium.make("FrozenLake-v1"))] == [
        None,
        None,
        "FrozenLake-v1",
    ]


def test_an_argument_may_be_called_env_id():
    gymnasium.register("Named-v0", lambda env_id: Cue())
    assert learner("Named-v0", env_args={"env_id": "x"}).task.args == {"env_id": "x"}


def test_a_horizon_that_is_given_for_one_copy_is_kept():
    assert zoo.make("ppo", Cue(), horizon=512).settings.horizon == 512
    assert zoo.make("ppo", Cue()).settings.cycle_steps == zoo.make("ppo", Cue).settings.cycle_steps


class Swapped(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return observation[::-1].copy()


def test_a_wrapper_of_training_that_is_missing_later_is_named(recwarn):
    agent = learner(lambda: Swapped(Cue()))
    agent.train(out="run")
    assert zoo.evaluate(zoo.load("run", env=Cue, wrappers=[Swapped]), 5).mean_reward == 4
    assert not recwarn
    with pytest.warns(UserWarning, match="trained with the wrapper 'Swapped'"):
        assert zoo.evaluate(zoo.load("run", env=Cue), 5).mean_reward == 0
    with pytest.warns(UserWarning, match="trained with the wrapper 'Swapped'"):
        zoo.resume("run", env=Cue, steps=1100).train()


def test_a_run_made_in_python_is_resumed_and_pushed_from_the_command_line():
    learner(lambda: Cue()).train(out="run")
    assert cli("resume", "run", "--env", "own_envs:Cue", "--steps", 1200, "--json").json["steps"] >= 1200
    assert cli("resume", "run", "--env", "CartPole-v1").refused("keeps its environment")
    pushed = cli("push", "run", "--env", "own_envs:Cue", "--repo", "someone/cue", "--dry-run", "--json").json
    assert "own_envs" in Path(pushed["folder"], "README.md").read_text()


def test_mujocos_warnings_are_given_once_and_leave_no_file(capfd):
    mujoco = pytest.importorskip("mujoco")
    mujoco.set_mju_user_warning(None)  # dm_control, which another test may have imported, brings its own.
    Task.of("Reacher-v5").make().close()
    model = mujoco.MjModel.from_xml_string(
        "<mujoco><worldbody><body><joint/><geom size='1'/></body></worldbody></mujoco>"
    )
    with pytest.warns(UserWarning, match="unstable") as given:
        for _ in range(3):
            data = mujoco.MjData(model)
            data.qpos[0] = np.nan
            mujoco.mj_step(model, data)
    assert len(given) == 1 and capfd.readouterr() == ("", "") and not Path("MUJOCO_LOG.TXT").exists()
