"""`zoo check`."""

from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box

from own_envs import Cue, showing
from support import cli
from zoo.envs.task import Task
from zoo.study.check import check


def examined(env, **how):
    return check(Task.of(env), seconds=0.1, **how)


def test_a_sound_environment_from_the_command_line():
    found = cli("check", "own_envs:Cue", "--seconds", 0.1, "--json").json
    assert found["faults"] == [] and found["steps_per_second"] > 0 and 1 < found["mean_return"] < 3
    assert "standardised" in found["spaces"]["observation"]
    assert [name for name, why in found["agents"].items() if why] == ["sac"]


def test_a_fault_exits_1_and_gymnasiums_checker_speaks_first():
    Path("faulty.py").write_text("from own_envs import *\nFaulty = showing(Discrete(2), lambda env: env.bit + 2)")
    ran = cli("check", "faulty.py:Faulty")
    first, second = (line for line in ran.out.splitlines() if line.startswith("Fault"))
    assert ran.status == 1 and "Gymnasium's checker" in first and "outside 0 to 1" in second


def test_a_late_value_beyond_its_bounds_is_a_fault():
    def show(env):
        env.calls = getattr(env, "calls", 0) + 1
        return np.float32([9 if env.calls == 50 else 0])

    (fault,) = check(Task.of(showing(Box(0, 1, (1,)), show)), seconds=0.3).faults
    assert "it is 9" in fault


def test_what_may_hinder_learning_is_noted():
    endless = type("Endless", (Cue,), {"step": lambda self, action: (self.show(), 0.0, False, False, {})})
    found = examined(endless)
    assert not found.faults and all(any(words in note for note in found.notes) for words in ("No episode", "was 0"))


@pytest.mark.parametrize("env", ["toy_envs:Masked", "FrozenLake-v1", "pettingzoo:pettingzoo.classic.tictactoe_v3"])
def test_masks_and_games_are_no_fault(env):
    assert examined(env).faults == []


def test_one_copy_is_enough():
    built = []
    assert not examined(lambda: built.append(1) or Cue(), one_copy=True).faults and built == [1]
