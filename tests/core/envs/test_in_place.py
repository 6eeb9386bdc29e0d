"""An environment may return the same array, dict and info at every step, and change the action that it is given."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, MultiBinary
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import zoo
from own_envs import Cue, learner
from support import same_weights
from zoo.envs.task import Task
from zoo.envs.wrappers.stack import FrameStack
from zoo.study.check import check


class Tidy(Cue):
    observation_space = Dict(time=Box(0, 4, (1,)))
    action_space = Box(-1, 1, (1,))

    def show(self):
        return {"time": np.float32([self.time])}

    def pay(self, action):
        return float(action[0])


class Thrifty(Tidy):
    def __init__(self):
        super().__init__()
        self.seen, self.info = {"time": np.zeros(1, np.float32)}, {"time": torch.zeros(())}

    def show(self):
        self.seen["time"][0] = self.time
        self.info["time"].fill_(self.time)
        return self.seen

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], self.info

    def step(self, action):
        result = *super().step(action)[:4], self.info
        action *= -3
        return result


def test_a_frame_stack_shows_different_steps():
    env = FrameStack(Thrifty(), 3)
    stacks = [env.reset()[0], *(env.step(np.zeros(1))[0] for _ in range(3)), env.reset()[0]]
    assert [stack["time"][:, 0].tolist() for stack in stacks] == [[0, 0, 0], [0, 0, 1], [0, 1, 2], [1, 2, 3], [0, 0, 0]]


def test_a_stacked_observations_latest_mask_is_in_the_info():
    class Masked(Cue):
        observation_space = Dict(action_mask=MultiBinary(2))

        def show(self):
            return {"action_mask": [self.time % 2, 1]}

    env = FrameStack(Masked(), 2)
    assert [env.reset()[1]["action_mask"], env.step(1)[4]["action_mask"]] == [[0, 1], [1, 1]]


@pytest.mark.parametrize("action_repeat", [1, 2])
def test_learning_and_kept_episodes_are_those_of_a_tidy_environment(action_repeat):
    tidy, thrifty = (learner(env, steps=128, action_repeat=action_repeat, workers=1) for env in (Tidy, Thrifty))
    assert tidy.train().mean_reward == thrifty.train().mean_reward and same_weights(tidy, thrifty)
    (wanted,), (kept,) = zoo.rollouts(tidy, 1), zoo.rollouts(thrifty, 1)
    times = list(range(0, 5, action_repeat))
    assert kept.observations["time"][:, 0].tolist() == times == [info["time"] for info in kept.infos]
    assert (kept.actions == wanted.actions).all()


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_a_vectors_final_observation_outlasts_the_reset(mode):
    vector = SyncVectorEnv([Thrifty] * 2, autoreset_mode=mode)
    (episode,) = zoo.rollouts(learner(vector), 1)
    assert episode.observations["time"][:, 0].tolist() == [0, 1, 2, 3, 4]
    assert [type(env) for env in vector.envs] == [Thrifty, Thrifty]


def test_it_is_no_fault():
    assert check(Task.of(Thrifty), seconds=0.05).faults == []
