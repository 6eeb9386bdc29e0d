import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import zoo
from support import cli, flags, metrics_of, same_weights, small, toy, trained
from zoo.envs.rendering import picture_of
from zoo.envs.task import Task
from zoo.evaluation.video_files import write_video
from zoo.settings import Settings


def pictures(env="Pendulum-v1", seed=0, training=False, folder=None, steps=3, **settings):
    task = Task.of(env, folder and {"distractor_folder": folder}).under(Settings(pixels=True, **settings))
    with (task.for_training() if training else task).make() as made:
        made.action_space.seed(0)
        frames = [made.reset(seed=seed)[0], *(made.step(made.action_space.sample())[0] for _ in range(steps))]
        assert all(map(made.observation_space.contains, frames))
    return np.array(frames, int)


@pytest.mark.parametrize("env", ["Pendulum-v1", "CartPole-v1", "Reacher-v5", "dm_control/cartpole-swingup-v0"])
def test_any_drawn_environment_gives_moving_pictures_of_the_size_asked(env):
    try:
        frames = pictures(env, pixel_size=37, action_repeat=2)
    except zoo.UsageError as error:
        assert "libosmesa6" in str(error)  # Where it cannot draw, it must say what to install.
        pytest.skip("no OpenGL")
    assert frames.shape == (4, 37, 37, 3) and (frames[0] != frames[-1]).any()


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere there is always a display")
@pytest.mark.parametrize("env", ["Reacher-v5", "dm_control/cartpole-swingup-v0"])
def test_with_no_opengl_every_try_says_what_to_install(env, monkeypatch):
    with Task.of(env).make("rgb_array") as made:
        made.reset(seed=0)
        for name in ("MUJOCO_GL", "DISPLAY", "WAYLAND_DISPLAY"):
            monkeypatch.delenv(name, raising=False)
        for _ in range(2):
            with pytest.raises(zoo.UsageError, match="libosmesa6"):
                picture_of(made, env)


@pytest.mark.parametrize(("kind", "moves"), [("color", False), ("images", False), ("noise", True), ("video", True)])
def test_a_distractor_replaces_the_background_and_nothing_else(kind, moves):
    clean, frames = pictures(), pictures(distractor=kind)
    rod = np.abs(clean - (204, 77, 77)).max(-1) < 3
    assert rod.sum() > 20 and np.abs(frames - clean)[rod].max() < 3
    top = frames[:, :8]
    assert np.abs(top - 255).mean() > 20 and (top[0] != top[-1]).any() == moves
    assert np.array_equal(frames, pictures(distractor=kind))
    for other in ({"seed": 1}, {"training": True}):
        assert (top != pictures(distractor=kind, **other)[:, :8]).any()


def test_saturated_clutter_is_the_video_in_stronger_colours():
    muted, vivid = (np.ptp(pictures(distractor=kind)[:, :8], axis=-1).mean() for kind in ("video", "saturated"))
    assert vivid > 1.8 * muted


@pytest.mark.parametrize("kind", ["images", "video"])
def test_training_and_evaluation_share_no_file_of_a_folder(kind):
    (folder := Path("my scènes")).mkdir()
    (folder / f"._0.{'png' if kind == 'images' else 'mp4'}").write_text("what macOS leaves behind")
    for index in range(6):
        film = [np.full((20, 30, 3), (40 * index, 100 * step, 0), np.uint8) for step in range(3)]
        if kind == "images":
            Image.fromarray(film[0]).save(folder / f"{index}.png")
        else:
            write_video(film, folder / f"{index}.mp4", 10)

    def files_seen(training):
        corners = [pictures("Pendulum-v1", seed, training, str(folder), distractor=kind)[:, 0, 0] for seed in range(20)]
        assert all((np.ptp(corner[:, 1]) > 50) == (kind == "video") for corner in corners)
        return {round(corner[0, 0] / 40) for corner in corners}

    assert files_seen(training=True) == {1, 2, 3, 4} and files_seen(training=False) == {0, 5}


def test_learning_sees_only_the_training_files_and_the_model_does_not_hold_their_path():
    (folder := Path("scenes")).mkdir()
    for name, colour in (("a", "blue"), ("b", "lime")):
        Image.new("RGB", (9, 9), colour).save(folder / f"{name}.png")
    agent = trained("dpi", "Dot", {"distractor_folder": "scenes"}, pixels=True, pixel_size=9, distractor="images")
    corners = agent.replay.observations(agent.replay.starts(99))["observation"][:, -1, -1, 0]
    assert corners.unique(dim=0).tolist() == [[0, 255, 0]]
    assert agent.make_env().reset(seed=0)[0][-1, -1, 0].tolist() == [0, 0, 255]
    assert "scenes" not in (agent.save("model") / "config.json").read_text()
    assert cli("eval", "model", "--import", "toy_envs").refused("distractor_folder")
    agent.train(1, out="run")
    with pytest.raises(zoo.UsageError, match=r"^This model's environment takes the argument 'distractor_folder'"):
        zoo.resume("run")


def test_mistakes_are_named():
    Path("empty").mkdir()
    Path("broken").mkdir()
    for name in "ab":
        Path("broken", f"{name}.mp4").write_text("not a video")
    for words, call in {
        "needs --pixels": lambda: small("ppo", distractor="noise"),
        "at least two files": lambda: pictures(folder="empty", distractor="video"),
        "Cannot read the background": lambda: pictures(folder="broken", distractor="video"),
        "distractor=images or": lambda: pictures(folder="empty"),
        "render_mode": lambda: small("ppo", "Match", pixels=True),
        "cannot take images": lambda: small("wm-ppo", pixels=True),
    }.items():
        with pytest.raises(zoo.UsageError, match=words):
            call()


def test_closing_one_mujoco_environment_does_not_blind_another():
    task = Task.of("Reacher-v5").under(Settings(pixels=True))
    with task.make() as kept:
        try:
            before = kept.reset(seed=0)[0]
        except zoo.UsageError:
            pytest.skip("no OpenGL")
        with task.make() as other:
            other.reset()
        assert before.any() and np.array_equal(kept.reset(seed=0)[0], before)


def test_an_action_is_not_repeated_once_it_may_be_illegal():
    assert trained("ppo", "Masked", action_repeat=3).results["mean_reward"] >= 0


def test_repeated_actions_sum_their_rewards_and_count_every_step():
    agent = small("ppo", "Steady", {"length": 6}, action_repeat=3, steps=960)
    last = metrics_of(agent)[-1]
    assert (last["step"], last["episodes"], last["episode_return"]) == (960, 960 // 6, 6)


@pytest.mark.parametrize("name", ["ppo", "dqn", "dpi"])
def test_the_view_is_saved_with_the_model(name):
    view = {"pixel_size": 10, "frame_stack": 2, "action_repeat": 2}
    run = cli("train", name, toy("Wander"), "--pixels", *flags(name, **view), "--json").json
    loaded = zoo.load(name, toy("Wander") + "+pixels")
    assert loaded.make_env().reset()[0].shape == (2, 10, 10, 3)
    assert same_weights(loaded, trained(name, pixels=True, **view))
    assert "--pixels" in Path(run["model"], "README.md").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(("args", "is_followed"), [({}, True), ({"default_camera_config": {"distance": 4}}, False)])
def test_a_recording_follows_a_running_robot_unless_a_camera_was_chosen(args, is_followed, monkeypatch):
    from zoo.evaluation import video

    frames = []
    monkeypatch.setattr(video, "write_video", lambda pictures, *rest: frames.extend(pictures) or len(frames))
    small_picture = {"width": 48, "height": 48, "max_episode_steps": 300}
    model = zoo.load("ppo", "Walker2d-v5", pretrained=True, env_args=small_picture | args)
    zoo.record(model, "walk.mp4")
    red, green, _ = frames[-1].astype(int).transpose(2, 0, 1)
    assert (red > green + 10).any() == is_followed  # Only the robot has a reddish tone.
