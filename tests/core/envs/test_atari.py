"""An Atari game's arguments are obeyed through its preprocessing."""

import pytest

import zoo
from zoo.envs.task import Task

pytest.importorskip("ale_py")


def pong(**args):
    return Task.of("ALE/Pong-v5", args).make()


def test_the_frame_skip_the_colours_and_the_time_limit():
    with pong(frameskip=3, obs_type="rgb", max_episode_steps=40) as env:
        picture, first = env.reset(seed=0)
        steps = [env.step(0) for _ in range(40)]
    assert picture.shape == (84, 84, 3) and [step[3] for step in steps] == [False] * 39 + [True]
    assert steps[-1][4]["episode_frame_number"] - first["episode_frame_number"] == 120


def test_a_random_frame_skip_is_refused():
    with pytest.raises(zoo.UsageError, match="frameskip"):
        pong(frameskip=(2, 5))
