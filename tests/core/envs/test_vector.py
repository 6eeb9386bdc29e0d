"""Environments that are already batched."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper

import zoo
from own_envs import Cue, learner, score, showing, through_the_whole_path
from support import small
from toy_envs import Masked


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
@pytest.mark.parametrize("by_method", [False, True])
def test_masks_are_found(by_method, mode):
    env = SyncVectorEnv([lambda: Masked(by_method)] * 8, autoreset_mode=mode)
    assert score(env, steps=2000) > 0.9  # An illegal action would raise.


@pytest.mark.parametrize("name", ["ppo", "epo", "wm-ppo", "dqn"])
def test_a_cycle_may_begin_with_every_copy_resetting(name):
    env = SyncVectorEnv([Cue] * 2)
    assert small(name, env, horizon=1, evaluations=0).train(40).steps == 40


def test_a_vector_environment_is_recorded():
    through_the_whole_path(SyncVectorEnv([Cue] * 8))


def test_values_are_checked():
    def show(env):
        env.calls = getattr(env, "calls", 0) + 1
        return env.bit + (env.calls > 30)

    with pytest.raises(zoo.UsageError, match=r"Discrete\(2\): it is 2"):
        score(SyncVectorEnv([showing(Discrete(2), show)] * 4))


class IsaacStyle:
    """Tensors in and out, one `done`, and a reset within the step that leaves no final observation."""

    num_envs = 16
    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def __init__(self, times_out=True, five_values=False):
        self.times_out, self.five_values = times_out, five_values

    def reset(self):
        self.time, self.bits = torch.zeros(16), torch.randint(2, (16,))
        return {"obs": self.bits[:, None].float()}

    def step(self, actions):
        rewards = (actions == self.bits).float()
        self.time, self.bits = (self.time + 1) % 4, torch.randint(2, (16,))
        done = self.time == 0
        flags = (done, torch.zeros_like(done)) if self.five_values else (done.long(),)
        return {"obs": self.bits[:, None].float()}, rewards, *flags, {"time_outs": done & self.times_out}

    def render(self):
        return torch.zeros(32, 32, 3, dtype=torch.uint8)


def test_a_simulator_in_isaacs_style():
    through_the_whole_path(IsaacStyle, steps=2048)


@pytest.mark.parametrize("five_values", [False, True])
@pytest.mark.parametrize(("times_out", "low", "high"), [(True, 4.3, 5.3), (False, 1.7, 2.4)])
def test_its_time_outs_are_not_terminations(times_out, low, high, five_values):
    agent = learner(IsaacStyle(times_out, five_values), gamma=0.8, steps=5000)
    agent.train()
    assert low < agent.policy.value(torch.zeros(1, 1), None).item() < high


def test_a_vector_of_one_object_or_of_normalised_copies_is_refused():
    env = Cue()
    with pytest.raises(zoo.UsageError, match="same environment object"):
        learner(SyncVectorEnv([lambda: env] * 4))
    with pytest.raises(zoo.UsageError, match="NormalizeObservation"):
        learner(SyncVectorEnv([lambda: gymnasium.wrappers.NormalizeObservation(Cue())] * 4))
    with pytest.warns(UserWarning, match="NormalizeReward changes the rewards"):
        learner(SyncVectorEnv([lambda: gymnasium.wrappers.NormalizeReward(Cue())] * 4))


def test_a_same_step_reset_is_recognised_without_being_declared():
    env = VectorWrapper(SyncVectorEnv([Cue] * 8, autoreset_mode=AutoresetMode.SAME_STEP))
    env.metadata = {}
    lengths = set()
    learner(env).train(callback=lambda cycle: lengths.add(cycle.metrics["episode_length"]))
    assert lengths == {4}


def test_a_later_vector_cannot_change_how_an_earlier_one_is_read():
    env = SyncVectorEnv([Cue] * 2, autoreset_mode=AutoresetMode.SAME_STEP)
    env.metadata["autoreset_mode"] = AutoresetMode.NEXT_STEP  # As making a second one does in Gymnasium 1.1.
    assert zoo.evaluate(learner(env), 6).lengths == [4] * 6


@pytest.mark.parametrize(
    "change", [lambda array: array.astype(object), lambda array: np.flip(np.flip(array).copy()), np.ndarray.tolist]
)
def test_arrays_that_torch_does_not_take(change):
    class Changed(VectorWrapper):
        def step(self, actions):
            *arrays, info = self.env.step(actions)
            return *map(change, arrays), info

    plain, changed = SyncVectorEnv([Cue] * 2), Changed(SyncVectorEnv([Cue] * 2))
    assert zoo.evaluate(learner(changed), 6).returns == zoo.evaluate(learner(plain), 6).returns


def test_legged_gyms_form():
    gym = pytest.importorskip("gym")

    class Legged(IsaacStyle):
        observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

        def reset(self):
            return super().reset()["obs"], torch.zeros(16, 5)

        def step(self, actions):
            observations, *rest = super().step(actions)
            return observations["obs"], None, *rest

    assert score(Legged(), steps=2048) == 4
