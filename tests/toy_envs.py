"""The probes of zoo.testing, and environments that misbehave. Importing this module registers them all under toy/."""

import os
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete

from zoo.testing import probes
from zoo.testing.probes import (  # noqa: F401
    UNIT,
    Aim,
    Bits,
    Counting,
    Dot,
    Everything,
    Masked,
    Patience,
    Recall,
    Secret,
    Spot,
    Steady,
    TwoRewards,
    Wander,
    Wordy,
    floats,
)  # fmt: skip

Toy = probes.Probe


class Match(probes.Match):
    """It may print, and its prize can be changed from outside."""

    def __init__(self, chatty=False, **arguments):
        super().__init__(**arguments)
        self.chatty = chatty
        self.prize = 1.0
        if chatty:
            print("a greeting from the environment")

    def set_prize(self, prize):
        self.prize = prize
        return prize

    def judge(self, action):
        if self.chatty:
            print("a word from the environment")
        reward, terminated, truncated = super().judge(action)
        return self.prize * reward, terminated, truncated


class Jackpot(probes.Probe):
    """One episode in 200 shows 1 and pays 1. The others show 0 and pay nothing."""

    def begin(self):
        self.is_lucky = self.np_random.random() < 0.005

    def observe(self):
        return probes.floats(self.is_lucky)

    def judge(self, action):
        return float(self.is_lucky), True, False


class Tightrope(probes.Probe):
    """One step. If the cue is 1, any action but 0 is punished. If it is 0, the action does not matter."""

    action_space = UNIT

    def judge(self, action):
        return -self.cue * float(action[0]) ** 2, True, False


class Faulty(Wander):
    """Goes wrong on its `after`-th step."""

    def __init__(self, fault, after=60):
        super().__init__()
        self.fault, self.left = fault, after

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.left -= 1
        if self.left < 0 and self.fault == "raise":
            raise RuntimeError("the motor fell off")
        if self.left < 0 and self.fault == "worker" and os.getsid(0) == os.getpid():
            os._exit(9)
        if self.left < 0 and self.fault == "hang":
            Path(f"stuck-{os.getpid()}").touch()
            time.sleep(600)
        broken = self.fault if self.left < 0 else None
        return observation * (np.nan if broken == "observation" else 1), np.inf if broken == "reward" else reward, *rest


class CostlyLock(gymnasium.Env):
    """Ten right choices in a row open it. Each costs a little, so giving up at once is the nearest optimum."""

    observation_space, action_space = Discrete(11), Discrete(3)

    def __init__(self, masked=False):
        self.masked = masked

    def _info(self):
        self.forbidden = (self.place**2 + 1) % 3
        return {"action_mask": np.arange(3) != self.forbidden} if self.masked else {}

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return 0, self._info()

    def step(self, action):
        assert not (self.masked and action == self.forbidden)
        is_right = action == self.place**2 % 3
        self.place += int(is_right)
        is_open = self.place == 10
        return self.place, 2 * is_open - 0.1 * is_right, is_open or not is_right, False, self._info()


class DoubleReward(gymnasium.RewardWrapper):
    def reward(self, reward):
        return 2 * reward


# This module is the entry point, so its own Match takes the place of the probe.
for toy in (*probes.PROBES, Faulty, Jackpot, Tightrope):
    gymnasium.register(f"toy/{toy.__name__}-v0", f"{__name__}:{toy.__name__}")
