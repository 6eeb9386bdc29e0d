"""An environment's own state, such as a curriculum, in checkpoints."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import zoo
from support import small
from zoo.envs.own_state import as_text, from_text
from zoo.envs.tensor_cartpole import TensorCartPole
from zoo.testing.probes import Match

PLAIN = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
NESTED = st.recursive(PLAIN, lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(PLAIN, inner))


class Curriculum(Match):
    """It counts its own steps and wins."""

    def __init__(self):
        super().__init__()
        self.record = {"steps": 0, "wins": np.zeros(1)}

    def judge(self, action):
        reward, *ends = super().judge(action)
        self.record["steps"] += 1
        self.record["wins"] += reward
        return reward, *ends

    def get_env_state(self):
        return self.record

    def set_env_state(self, state):
        self.record = state


class CountingPoles(TensorCartPole):
    level = 0

    def get_env_state(self):
        return self.level

    def set_env_state(self, state):
        self.level = state


def records_after_each_cycle(agent, name="record", **how):
    records = []
    agent.train(callback=lambda cycle: records.append(from_text(as_text(cycle.call(name)))), **how)
    return records


@given(st.lists(NESTED, max_size=3))
def test_values_come_back_with_their_types(states):
    assert repr(from_text(as_text(states))) == repr(states)


def test_arrays_and_tensors_come_back_as_they_were():
    array, tensor = from_text(as_text([np.full((0, 2), 1, np.int8), torch.tensor([[math.inf], [0.1]])]))
    assert (array.shape, array.dtype) == ((0, 2), np.int8) and torch.equal(tensor, torch.tensor([[math.inf], [0.1]]))


@pytest.mark.parametrize("workers", [1, 2])
def test_each_copy_goes_on_from_its_own_state(workers):
    before = records_after_each_cycle(small("ppo", Curriculum, workers=workers), out="run")[-1]
    after = records_after_each_cycle(zoo.resume("run", steps=520, env=Curriculum))[0]
    assert len({float(copy["wins"][0]) for copy in before}) > 1
    for old, new in zip(before, after, strict=True):
        assert new["steps"] == old["steps"] + 1 and new["wins"] - old["wins"] in (0, 1)


def test_a_vector_environment_keeps_one_state():
    agent = small("ppo", env := CountingPoles(8))
    agent.train(out="run", callback=lambda cycle: setattr(env, "level", 7))
    zoo.resume("run", steps=600, env=(fresh := CountingPoles(8))).train()
    assert fresh.level == 7


def test_what_the_user_does_to_their_own_object_between_runs_stands():
    agent = small("ppo", env := Curriculum(), steps=64)
    agent.train()
    env.record["steps"] = -10_000
    agent.train()
    assert env.record["steps"] < 0


def test_state_that_is_not_data_is_refused_before_training():
    agent = small("ppo", env := Curriculum())
    env.record["rng"] = np.random.default_rng()
    with pytest.raises(zoo.UsageError, match="get_env_state returned a Generator"):
        agent.train()
    assert agent.history.steps == 0
